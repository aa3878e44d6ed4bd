"""Dialect conversion: from a dialect's own types and ops to those that targets can run."""
