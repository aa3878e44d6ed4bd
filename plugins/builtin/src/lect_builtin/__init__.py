"""Builtin types, attributes, modules and functions for lect."""
