"""GGUF's language models as programs."""
