"""The plan cache: whole plans, and the programs that files were converted to, kept as text."""
