"""The ops of the `nn` dialect, by family. A primitive is a formula; the rest are made of ops."""
