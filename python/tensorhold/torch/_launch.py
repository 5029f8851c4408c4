"""Installs as soon as a program imports PyTorch, so that what it sets before that import still counts."""

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

from tensorhold._imports import after_import
from tensorhold.torch import install


class _ArrangeOnArrival:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return arrange_install, ()


def arrange_install() -> None:
    """For this process, and those that `multiprocessing` spawns from it, which would run a first line again too."""
    after_import("torch", lambda _torch: install())
    prepare = multiprocessing.spawn.get_preparation_data

    def prepare_with_install(name: str) -> dict[str, Any]:
        return {"tensorhold": _ArrangeOnArrival(), **prepare(name)}

    multiprocessing.spawn.get_preparation_data = prepare_with_install
