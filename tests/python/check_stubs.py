"""Runs mypy's stubtest on `_core.pyi`.

stubtest cannot read a nanobind function, and would check only that it exists. So each is first replaced with a Python
function that has the same parameters and defaults.
"""

import re
import sys
from pathlib import Path

from mypy import stubtest

from tensorhold import _core


def without_annotations(parameters):
    # The inner brackets go first, since they hold commas. A default is a backslash and its index.
    while (shorter := re.sub(r"\[[^][]*\]", "", parameters)) != parameters:
        parameters = shorter
    return re.sub(r"\\=?(\d+)", r"defaults[\1]", re.sub(r":[^,=]*", "", parameters))


def as_python_function(function):
    (signature, _, defaults), *overloads = function.__nb_signature__
    assert not overloads, f"{signature} has overloads, which this check cannot describe"
    name, parameters = re.fullmatch(r"def (\w+)\((.*)\) -> .*", signature).groups()
    # nanobind numbers the parameters that have no name. stubtest takes any name for one that is all underscores.
    parameters = re.sub(r"\barg(\d*):", lambda found: "_" * (int(found[1] or 0) + 1) + ":", parameters)
    names = {"defaults": defaults, "__name__": _core.__name__}
    exec(f"def {name}({without_annotations(parameters)}): ...", names)
    return names[name]


def reveal_signatures(owner):
    for name, member in list(vars(owner).items()):
        if hasattr(member, "__nb_signature__"):
            setattr(owner, name, as_python_function(member))
        elif isinstance(member, type) and owner is _core:
            reveal_signatures(member)
        elif name == "__init__":
            delattr(owner, name)  # nanobind's own, which only says that the class has no constructor.


if __name__ == "__main__":
    reveal_signatures(_core)
    settings = Path(__file__).parents[2] / "mypy.ini"
    sys.exit(stubtest.test_stubs(stubtest.parse_options([_core.__name__, "--mypy-config-file", str(settings)])))
