"""The top of core: `lect.compile`, and `lect.jit` with what it keys its cache on."""
