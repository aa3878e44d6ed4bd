"""Rewrites: local replacements of ops, and the driver that applies them."""
