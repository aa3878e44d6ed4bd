"""`python -m lect_cli` is the `lect` command."""

from lect_cli.main import main

main(prog_name="lect")
