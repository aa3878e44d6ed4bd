"""Ahead-of-time output: a shared library, its header and its weights.

A library holds what the JIT would load: the same kernels, bytecode and interpreter. `c/` is the
host that takes Python's place around them. `loading` needs none of the compiler.
"""
