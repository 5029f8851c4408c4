"""Writes the public names of the C and C++ headers as Markdown, from what Doxygen has read."""

import html
import itertools
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, parse

ROOT = Path(__file__).resolve().parents[2]
C_HEADER = "tensorhold/c.h"
_WIDTH = 100  # A longer signature gets a line for each parameter.


@dataclass
class Declaration:
    name: str
    line: int
    signature: str
    comment: str
    is_value: bool = False  # A field or an enumerator. These go into tables.
    members: list["Declaration"] = field(default_factory=list)


@dataclass
class Header:
    comment: str = ""
    includes: list[str] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)


def _markdown(node: Element) -> str:
    if node.tag == "computeroutput":
        return f"`{''.join(node.itertext())}`"
    if node.tag == "listitem":
        return "- " + " ".join("".join(map(_markdown, node)).split()) + "\n"
    parts = [html.escape(node.text or "", quote=False)]
    for child in node:
        parts += [_markdown(child), html.escape(child.tail or "", quote=False)]
    forms = {"para": "{}\n\n", "bold": "**{}**", "emphasis": "*{}*", "itemizedlist": "\n\n{}\n\n", "ndash": "--"}
    return forms.get(node.tag, "{}").format("".join(parts).strip())


def _comment(node: Element) -> str:
    paragraphs = node.findall("briefdescription/para") + node.findall("detaileddescription/para")
    return "".join(map(_markdown, paragraphs)).strip()


def _text(node: Element, path: str) -> str:
    return "".join(text for found in node.findall(path) for text in found.itertext()).strip()


def _tidy(code: str) -> str:
    """Turns Doxygen's spacing back into the headers' own."""
    code = re.sub(r"(?<=\w)< ", "<", " ".join(code.split()))
    code = re.sub(r" >(?!=| [0-9])", ">", code)
    code = re.sub(r" ([*&]+(?:\.\.\.)?)(?=\w)", r"\1 ", code)
    code = re.sub(r"(?<=[\w>]) ([*&]+)(?![*&] (?:std|sizeof|\())", r"\1", code)
    return re.sub(r"(?<=[\w)&*]) ?=(?![=(]) ?", " = ", code).replace("operator = =", "operator==")


def _template(node: Element) -> str:
    """The line above a template's declaration."""
    if node.find("templateparamlist") is None:
        return ""
    parameters = [
        f"{_text(each, 'type')} {_text(each, 'declname')}".strip() + f" = {_text(each, 'defval')}".removesuffix(" = ")
        for each in node.findall("templateparamlist/param")
    ]
    constraint = _text(node, "requiresclause")
    line = f"template <{', '.join(parameters)}>" + (f" requires {constraint}" if constraint else "")
    return _tidy(line).replace("detail::", "") + "\n"


def _function(node: Element, name: str) -> str:
    words = [word for word in ("static", "explicit", "constexpr") if node.get(word) == "yes"]
    rest = _tidy(_text(node, "argsstring"))
    if node.get("virt", "non-virtual") != "non-virtual" and not rest.endswith(("override", "final")):
        words.append("virtual")
    result = _tidy(_text(node, "type").removeprefix("constexpr"))
    start = " ".join([*words, result, name]).replace("  ", " ").strip()
    if len(start + rest) > _WIDTH:
        # The commas between parameters are those that no inner bracket closes after.
        rest = "(\n    " + re.sub(r", (?![^<({]*[>}])", ",\n    ", rest[1:])
    return start + rest


def _member(node: Element, scope: str) -> Declaration:
    name, kind, value = _text(node, "name"), node.get("kind"), _text(node, "initializer")
    members = []
    if kind == "enum":
        signature = f"enum class {name}" if node.get("strong") == "yes" else f"enum {name}"
        for each in node.findall("enumvalue"):
            enumerator = _tidy(f"{_text(each, 'name')} {_text(each, 'initializer')}")
            members.append(Declaration(_text(each, "name"), 0, enumerator, _comment(each), is_value=True))
    elif kind == "define":
        signature = f"#define {name} {value}"
    elif kind == "typedef" and _text(node, "definition").startswith("using "):
        signature = _tidy(f"using {name} = {_text(node, 'type')}")
    elif kind == "typedef":
        signature = _tidy(_text(node, "definition")).replace("(* ", " (*").replace(") (", ")(")
    elif kind == "variable":
        words = [word for word in ("static", "constexpr") if node.get(word) == "yes"]
        declared = f"{_text(node, 'type').removeprefix('constexpr')} {name}{_text(node, 'argsstring')}"
        # A table's rows, and a value that `detail` works out, are left to the header.
        is_shown = "\n" not in value and "detail::" not in value
        signature = _tidy(" ".join([*words, declared])) + (re.sub("^=", " =", value) if is_shown else "")
    else:
        signature = _function(node, name)
    access = "protected: " if node.get("prot") == "protected" else ""
    signature = _template(node) + access + signature
    return Declaration(scope + name, _place(node)[1], signature, _comment(node), kind == "variable", members)


def _place(node: Element) -> tuple[str, int]:
    (location,) = node.findall("location")
    return location.get("declfile", location.attrib["file"]), int(location.get("declline", location.get("line", 0)))


def _name(compound: Element) -> str:
    return _tidy(_text(compound, "compoundname")).removeprefix("tensorhold::")


def _class(compound: Element, compounds: dict[str, Element]) -> Declaration:
    name = _name(compound)
    if compound.get("kind") == "concept":
        signature = _tidy(_text(compound, "initializer")).replace("> concept tensorhold::", ">\nconcept ")
        return Declaration(name, _place(compound)[1], signature, _comment(compound))
    bases = [
        f"{'virtual ' * (base.get('virt') == 'virtual')}public {_tidy(_text(base, '.'))}"
        for base in compound.findall("basecompoundref[@prot='public']")
    ]
    bases = [base.replace("tensorhold::", "") for base in bases if "detail::" not in base]
    signature = f"{_template(compound)}{compound.get('kind')} {name} : {', '.join(bases)}".removesuffix(" : ")
    members = [
        _member(node, "")
        for node in compound.iter("memberdef")
        if node.get("prot") != "private"
        and (node.get("kind") != "friend" or _text(node, "name").startswith("operator"))
    ]
    members += [
        _class(compounds[each.attrib["refid"]], compounds) for each in compound.findall("innerclass[@prot='public']")
    ]
    # What a class inherits from `detail` is shown as its own.
    for base in compound.findall("basecompoundref[@prot='public'][@refid]"):
        if not _is_public(inherited := compounds[base.attrib["refid"]]):
            functions = (each for each in inherited.iter("memberdef") if each.get("prot") == "public")
            members += [_member(each, "") for each in functions if not _text(each, "argsstring").endswith("=delete")]
    return Declaration(name, _place(compound)[1], signature, _comment(compound), members=sorted(members, key=_line))


def _is_public(compound: Element) -> bool:
    name = _text(compound, "compoundname")
    return name.startswith("tensorhold") and "::detail" not in name


def _line(declaration: Declaration) -> int:
    return declaration.line


def read_headers() -> dict[str, Header]:
    """By the name that a program includes. The declarations are in their order."""
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(__file__).with_name("Doxyfile").read_text() + f'OUTPUT_DIRECTORY = "{folder}"\n'
        subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT, check=True)
        found = (each for file in Path(folder).glob("xml/*.xml") for each in parse(file).findall("compounddef"))
        compounds = {compound.attrib["id"]: compound for compound in found}

    headers: dict[str, Header] = defaultdict(Header)
    classes = [each for each in compounds.values() if each.get("kind") in ("class", "struct", "concept")]
    nested = {inner.get("refid") for each in classes for inner in each.findall("innerclass")}
    for compound in classes:
        if _is_public(compound) and compound.get("id") not in nested:
            headers[_place(compound)[0]].declarations.append(_class(compound, compounds))
    for compound in compounds.values():
        if compound.get("kind") == "namespace" and _is_public(compound):
            scope = f"{_text(compound, 'compoundname')}::".removeprefix("tensorhold::")
            for node in compound.iter("memberdef"):
                # Doxygen takes the specialisation of a class's member for a function of the namespace.
                if not _text(node, "definition").endswith(f">::{_text(node, 'name')}"):
                    headers[_place(node)[0]].declarations.append(_member(node, scope))
        elif compound.get("kind") == "file":
            header = headers[_place(compound)[0]]
            header.comment = _comment(compound)
            header.includes = [_text(each, ".") for each in compound.findall("includes")]
            if _place(compound)[0] == C_HEADER:
                # Left out are the include guard, and typedefs that only repeat the name of a struct or an enum.
                taken = {"TENSORHOLD_C_H", *(each.name for each in header.declarations)}
                for node in sorted(compound.iter("memberdef"), key=lambda each: each.get("kind") == "typedef"):
                    if (name := _text(node, "name")) not in taken:
                        taken.add(name)
                        header.declarations.append(_member(node, ""))
    for header in headers.values():
        header.declarations.sort(key=_line)
    return dict(sorted(headers.items()))


def _runs(declarations: list[Declaration]) -> list[list[Declaration]]:
    """Joins overloads to the comment above them, and neighbours that have no comment."""

    def belongs(each: Declaration, first: Declaration) -> bool:
        is_overload = each.name == first.name and not each.signature.endswith(("= default", "= delete"))
        return not (each.members or first.members) and not each.comment and (is_overload or not first.comment)

    runs: list[list[Declaration]] = []
    for each in declarations:
        if runs and belongs(each, runs[-1][0]):
            runs[-1].append(each)
        else:
            runs.append([each])
    return runs


def _write(declarations: list[Declaration], language: str) -> Iterator[str]:
    for run in _runs(declarations):
        yield f"```{language}\n" + "\n".join(dict.fromkeys(each.signature for each in run)) + "\n```"
        if run[0].comment or run[0].members:
            yield '<div class="doc-contents" markdown>'
            yield run[0].comment
            for is_value, group in itertools.groupby(run[0].members, lambda each: each.is_value):
                members = list(group)
                if is_value and any(each.comment for each in members):
                    rows = (f"| `{each.signature}` | {' '.join(each.comment.split())} |" for each in members)
                    yield "\n".join(["| | |", "|---|---|", *rows])
                else:
                    yield from _write(members, language)
            yield "</div>"


def _write_names(header: Header, level: str, language: str) -> Iterator[str]:
    overloads = defaultdict(list)
    for each in header.declarations:
        # A specialisation goes with its template.
        overloads[each.name if each.name.startswith("operator") else each.name.partition("<")[0]].append(each)
    for name, declarations in overloads.items():
        anchor = "" if name.startswith("operator") else f" {{#{name.replace('::', '.')}}}"
        yield f"{level} `{name}`{anchor}"
        yield from _write(declarations, language)


def write_c(headers: dict[str, Header]) -> str:
    return "\n\n".join([headers[C_HEADER].comment, *_write_names(headers[C_HEADER], "##", "c")])


def write_cpp(headers: dict[str, Header]) -> str:
    included: set[str] = set()
    pending = {"tensorhold/tensorhold.h"}
    while pending:
        included.add(name := pending.pop())
        pending |= (set(headers[name].includes) & set(headers)) - included

    parts = []
    for name, header in headers.items():
        if name != C_HEADER:
            apart = "" if name in included else " `tensorhold.h` does not include it."
            parts += [f"## {name.removeprefix('tensorhold/')}", f"Include [`<{name}>`](../../include/{name}).{apart}"]
            parts += [header.comment, *_write_names(header, "###", "cpp")]
    return "\n\n".join(parts)
