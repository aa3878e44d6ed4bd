"""Where the `lect` command starts, and `python -m lect_cli` too."""

import sys

from lect_cli import INTERRUPTED


def start() -> None:
    """Imports the command only now, so that Ctrl-C during the imports ends it quietly."""
    try:
        from lect_cli.main import main

        main(prog_name="lect")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    start()
