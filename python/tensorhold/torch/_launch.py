"""Installs as soon as a program imports PyTorch, so that what it sets before that import still counts."""

import importlib.util
import multiprocessing.spawn
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tensorhold.torch import install


class _InstallAfterImport:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                install()

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec


class _ArrangeOnArrival:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return arrange_install, ()


def arrange_install() -> None:
    """For this process, and those that `multiprocessing` spawns from it, which would run a first line again too."""
    if "torch" in sys.modules:
        install()
    else:
        sys.meta_path.insert(0, _InstallAfterImport())
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_with_install(name: str) -> dict[str, Any]:
        return {"tensorhold": _ArrangeOnArrival(), **prepare(name)}

    multiprocessing.spawn.get_preparation_data = prepare_with_install
