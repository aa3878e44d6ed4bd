"""The `lect` command."""
