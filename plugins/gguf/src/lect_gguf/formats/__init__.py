"""The block formats. Fields have ggml's names: `d` is a scale, `m` an offset and `qs` the codes."""
