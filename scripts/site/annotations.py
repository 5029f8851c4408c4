"""Spells out the package's private type names in the signatures that the manual shows."""

import re
from typing import Any

import griffe

# docs/reference/python-names.md explains the first two.
_WORDS = {
    "_DLPack": "SupportsDLPack",
    "_Stream": "StreamLike",
    "_Shape": "int | Sequence[int]",
    "_Stats": "dict",
    "_Tag": "AbstractContextManager[None]",
}


def _spell(annotation: object, module: Any) -> str:
    def replace(found: re.Match[str]) -> str:
        name = found[0]
        if name in _WORDS:
            return _WORDS[name]
        member = module.members.get(name)
        if member is None or (member.is_alias and not member.target_path.startswith("tensorhold")):
            return name
        if member.is_attribute and not str(member.value).startswith("TypeVar("):
            return _spell(member.value, member.module)
        return name.removeprefix("_") if member.is_attribute else name

    return re.sub(r"(?<![\w.'])\w+", replace, str(annotation))


def _rewrite(owner: Any) -> None:
    # A stub's function that has only overloads is not among the members.
    for name, overloads in owner.overloads.items():
        if overloads:
            owner.set_member(name, griffe.Function(name, docstring=overloads[0].docstring))
            owner[name].overloads = overloads
    for member in (each for each in owner.members.values() if not each.is_alias):
        if member.is_function:
            for function in [member, *(member.overloads or [])]:
                function.returns = function.returns and _spell(function.returns, owner.module)
                for parameter in function.parameters:
                    parameter.annotation = parameter.annotation and _spell(parameter.annotation, owner.module)
        elif member.is_attribute:
            member.annotation = member.annotation and _spell(member.annotation, owner.module)
        else:
            _rewrite(member)


class PublicAnnotations(griffe.Extension):  # type: ignore[misc]
    def on_package(self, *, pkg: Any, **_: object) -> None:
        _rewrite(pkg)
