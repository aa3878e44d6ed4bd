"""Matmuls and row look-ups on weights that stay packed in memory."""
