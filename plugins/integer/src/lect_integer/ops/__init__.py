"""The ops of the `integer` dialect."""
