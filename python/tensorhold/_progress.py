"""Progress bars for long transfers."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Progress = Callable[[int, int], object] | bool

_BAR_DELAY_SECONDS = 1.0


@contextlib.contextmanager
def reporter(progress: Progress, title: str) -> Iterator[Callable[[int, int], object]]:
    """Gives what to call with the bytes done and in all. For True, that shows a bar on a terminal."""
    if callable(progress):
        yield progress
    elif not (progress and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda _done, _total: None
    else:
        from tqdm import tqdm

        with tqdm(desc=title, unit="B", unit_scale=True, delay=_BAR_DELAY_SECONDS, leave=False) as bar:

            def show(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield show
