"""Giving a tag's GPU memory back for a while."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from tensorhold._core import _sleep, _swap, _wake, stats
from tensorhold._progress import Progress, reporter


class Tenant(Protocol):
    """Something that lives under a tag, and has to act when that sleeps or wakes."""

    def prepare_for_sleep(self, keep: bool) -> None:
        """Called before each sleep, also of a tag that sleeps already."""

    def resume(self) -> None:
        """Called once the tag is awake, also after a sleep that failed."""


tenants: dict[str, Tenant] = {}


@contextlib.contextmanager
def _informing_tenants(leaving: str | None = None, keep: bool = True, coming: str | None = None) -> Iterator[None]:
    try:
        if leaving in tenants:
            tenants[leaving].prepare_for_sleep(keep)
        yield
    finally:
        for tag in (leaving, coming):
            if tag in tenants and not stats()["tags"][tag]["asleep"]:
                tenants[tag].resume()


def sleep(tag: str, *, keep: bool = True, progress: Progress = True) -> int:
    """Waits for all queued work, and gives the GPU memory of a sleepable tag back to the driver.

    Returns the bytes that it gave back. The contents go to pinned memory, or with `keep=False` become zeros. Until
    `wake`, Tensorhold's calls on the tag's tensors raise `Error`, and no kernel may touch them. After a failure or
    Ctrl-C nothing is lost.

    `progress` is called with the bytes done and in all; True shows a bar on a terminal if the call is long.
    """
    with _informing_tenants(tag, keep), reporter(progress, "Sleeping") as report:
        return _sleep(tag, keep, report)


def wake(tag: str, *, stream: object = None, progress: Progress = True) -> None:
    """Brings a tag's GPU memory back at the same addresses. After a failure it still sleeps, and has lost nothing.

    With `stream`, it returns once the transfers are queued, and that stream waits for them. Order kernels on other
    streams behind it. `progress` is as in `sleep`.
    """
    with _informing_tenants(coming=tag), reporter(progress, "Waking") as report:
        _wake(tag, stream, report)


def swap(*, sleep: str, wake: str, progress: Progress = True) -> None:
    """Puts one tag to sleep while it wakes another, and hands the pages over, so the GPU needs room for only one.

    After a failure nothing is lost, and the error says which tag is awake. `progress` is as in `sleep`.
    """
    with _informing_tenants(sleep, coming=wake), reporter(progress, "Swapping") as report:
        _swap(sleep, wake, report)
