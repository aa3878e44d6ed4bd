"""The data structures of the IR."""
