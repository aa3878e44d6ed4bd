"""The passes from tensor ops to a plan, for any device. `pipeline.py` lists them in order."""
