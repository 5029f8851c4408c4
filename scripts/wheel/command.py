#!/usr/bin/env python3
"""The `tensorhold` command of a wheel. The program itself lies in the package, beside the library that it loads."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

package = find_spec("tensorhold")
if package is None or package.origin is None:
    sys.exit(f"tensorhold: {sys.executable} does not find the package that holds this command")
# Python ignores these, and the program would inherit that.
for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored, signal.SIG_DFL)
os.execv(Path(package.origin).parent / "bin/tensorhold", ["tensorhold", *sys.argv[1:]])
