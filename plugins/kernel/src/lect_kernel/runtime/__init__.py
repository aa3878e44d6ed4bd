"""Loads a plan through a target's backend, runs it, and reports what its steps cost."""
