"""The bytes of a model: its file, its external data and the tensors in them."""
