"""The CPU target of lect: vectorised, threaded machine code."""
