"""`python -m tensorhold.torch script.py`: runs a program as if its first line called `install`."""

import argparse
import multiprocessing.spawn
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorhold import Error
from tensorhold.torch import install


class _InstallOnArrival:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return install, ()


def _install_in_spawned_children() -> None:
    """A spawned child runs the program's top level again, and so would run that first line too."""
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_with_install(name: str) -> dict[str, Any]:
        return {**prepare(name), "tensorhold": _InstallOnArrival()}

    multiprocessing.spawn.get_preparation_data = prepare_with_install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tensorhold.torch",
        usage="%(prog)s [-m] PROGRAM [ARGUMENT ...]",
        description="Runs a Python program with PyTorch's GPU and pinned memory on Tensorhold's pools.",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module, not a script")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="with its own arguments")
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("name the program to run")
    program = arguments.command[0]
    if not arguments.is_module and not Path(program).exists():
        parser.error(f"there is no script {program!r}")
    try:
        install()
    except Error as error:
        sys.exit(f"tensorhold: {error}")
    _install_in_spawned_children()

    sys.argv = arguments.command
    if arguments.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        # As Python does, unless it was told to add nothing: the script's folder in place of the working one.
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path[0] = str(Path(program).resolve().parent)
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
