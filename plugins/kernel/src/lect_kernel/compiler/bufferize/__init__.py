"""The pass `bufferize`: values to the buffers of the `plan` dialect. `reuse.py` places them."""
