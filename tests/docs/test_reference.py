"""The reference pages name what the product has, and nothing else."""

import importlib
import re

import pytest
from manual import PAGES, ROOT, spans

import tensorhold

API = PAGES["docs/api.md"]
INCLUDE = ROOT / "include/tensorhold"
HEADERS = sorted(str(file.relative_to(INCLUDE)) for file in INCLUDE.rglob("*.h"))

# Formatting puts a namespace's own declarations, and no others, at the start of a line.
_DECLARATION = re.compile(
    r"(?:class|struct|enum class) (\w+)(?: final)?(?: :.*)?$|(?:using|concept) (\w+) =|.*? (\w+)(?:\(| =|\{)"
)


def rows_of(text):
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| ") and "`" in line]


CPP_ROWS = {spans(row[0])[0]: row for row in rows_of(API.section("## C++"))}


def read(header):
    return (INCLUDE / header).read_text()


def declared_in(header):
    names = set()
    namespaces = []
    for line in read(header).splitlines():
        if line.startswith("namespace "):
            namespaces.append(line.split()[1])
        elif line.startswith("} // namespace"):
            namespaces.pop()
        elif re.match(r"(?!template|requires|\w+\()[\w\[]", line) and "detail" not in "::".join(namespaces):
            line = re.sub(r"\[\[.*?\]\] |TENSORHOLD_API |alignas\(\d+\) | //.*", "", line)
            if found := _DECLARATION.match(line):
                names.add("::".join([*namespaces, found[found.lastindex]]).removeprefix("tensorhold::"))
    return names


def test_no_private_name_can_clash_with_a_program_that_uses_the_namespace():
    text = re.sub(r"(?s)\nnamespace (\S*detail\S*)\n.*?\} // namespace \1\n", "", "".join(map(read, HEADERS)))
    ours = "".join(re.findall(r"(?s)\nnamespace tensorhold\n(.*?)\} // namespace tensorhold\n", text))
    named = set(re.findall(r"(?m)^(?:class|struct|namespace) (\w+);?$", ours))
    public = {part for row in CPP_ROWS.values() for name in spans(row[1]) for part in name.split("::")}
    assert named - public == {"ViewParent"}


def test_every_header_is_listed():
    assert {*CPP_ROWS, "tensorhold.h", "c.h"} == {header for header in HEADERS if not header.startswith("detail/")}


@pytest.mark.parametrize("header", CPP_ROWS)
def test_a_header_is_listed_with_its_names(header):
    assert set(spans(CPP_ROWS[header][1])) == declared_in(header)
    assert f"(../include/tensorhold/{header})" in CPP_ROWS[header][0]


def test_headers_outside_the_umbrella_are_marked():
    included = set()
    pending = {"tensorhold.h"}
    while pending:
        included.add(header := pending.pop())
        pending |= set(re.findall(r'#include "tensorhold/(?!compat/)(.*)"', (INCLUDE / header).read_text())) - included
    assert {header for header, row in CPP_ROWS.items() if "*" in row[0]} == set(CPP_ROWS) - included


def test_every_c_function_is_listed():
    listed = [name for row in rows_of(PAGES["docs/c.md"].prose) for name in spans(row[1])]
    assert sorted(listed) == sorted(re.findall(r"(?m)^\w[\w *]+ tensorhold_(\w+)\(", read("c.h")))


def test_every_compatible_header_is_listed():
    headers = (ROOT / "compat/include/tensorrt_llm").rglob("*.h")
    listed = [name for row in rows_of(PAGES["docs/tensorrt-llm.md"].section("## Headers")) for name in spans(row[0])]
    found = [re.split("/runtime/|/common/", str(header))[-1] for header in headers]
    assert sorted(name for name in listed if name.endswith(".h")) == sorted(found)


def public_modules():
    package = ROOT / "python/tensorhold"
    names = [each.stem for each in package.iterdir() if each.suffix == ".py" or (each / "__init__.py").exists()]
    return ["tensorhold", *(f"tensorhold.{name}" for name in sorted(names) if not name.startswith("_"))]


@pytest.mark.parametrize("module", public_modules())
def test_a_module_is_listed_with_its_names(module):
    listed = [name for row in rows_of(API.section(f"### `{module}`")) for name in spans(row[0])]
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)


def test_a_class_is_listed_with_its_members(folder):
    listed = {spans(row[0])[0]: set(spans(row[1])) for row in rows_of(API.section("## Python")) if len(row) == 3}
    members = {}
    for name in tensorhold.__all__:
        if isinstance(kind := getattr(tensorhold, name), type) and not issubclass(kind, Exception):
            members[name] = {member for member in vars(kind) if not member.startswith("_")}
    # Its attributes exist only on an instance.
    members["Checkpoint"] |= {name for name in vars(tensorhold.Checkpoint(folder)) if not name.startswith("_")}
    assert listed == members


def variables_in(pattern, *folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".cpp", ".h", ".py"))
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def test_every_environment_variable_is_listed():
    read = variables_in(r'(?:k\w+\{\s*|environ\.get\(|environ\[)"(TENSORHOLD_\w+)"', "src", "include", "cli", "python")
    listed = {name for row in rows_of(PAGES["docs/limits.md"].prose) for name in spans(row[0])}
    assert {name for name in listed if name.startswith("TENSORHOLD_")} == read
