"""Ops, declared as Python functions."""
