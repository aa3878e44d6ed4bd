"""The pass `fuse`: one function for each kernel that will be launched.

What may fuse is decided in `producers.py`, for a formula and what reads it, and in `grouping.py`,
for formulas that then share a kernel; `scans.py` says which share a scan's. `bodies.py` and
`outlining.py` rewrite the IR to match.
"""
