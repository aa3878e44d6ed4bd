"""Building IR by running Python."""
