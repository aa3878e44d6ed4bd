"""Passes: transformations of whole programs."""
