"""`python -m tensorhold.torch script.py`: runs a program as if it called `install` on importing PyTorch."""

import argparse
import runpy
import sys
from pathlib import Path
from types import ModuleType

from tensorhold.torch._launch import arrange_install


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
    if not arguments.is_module and not Path(program).is_file():
        parser.error(f"there is no script {program!r}")
    arrange_install()

    # runpy's public functions put the old __main__ back, from under the program's threads and exit handlers.
    module = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = arguments.command
    if arguments.is_module:
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]
        return
    script = Path(program).absolute()
    # As Python does, unless it was told to add nothing: the script's folder in place of the working one.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = str(script.resolve().parent)
    module.__file__ = str(script)
    exec(compile(script.read_bytes(), script, "exec"), vars(module))


if __name__ == "__main__":
    main()
