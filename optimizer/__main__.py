"""Starts the `optimize` command, which an installation of the runtime alone lacks."""

import sys
from importlib.util import find_spec


def main() -> None:
    if sys.version_info < (3, 11) or not find_spec("gepa"):
        sys.exit(
            "This Python has only the optimizer's runtime. The command needs Python 3.11 or later and its "
            "dependencies: install it with `uv tool install --python 3.13 SOURCE`, from a clone or a git URL."
        )
    from optimizer.engine import cli

    cli.main()


if __name__ == "__main__":
    main()
