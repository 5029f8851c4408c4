"""Running a module whose weights exceed a budget of GPU memory. `_streaming` has the parts, which import PyTorch."""

from typing import TYPE_CHECKING, Any, NoReturn

import tensorhold
from tensorhold._core import _parse_budget
from tensorhold.torch._adopt import list_modules

if TYPE_CHECKING:
    from tensorhold.torch._streaming.model import StreamedModel

# An attribute of each module that was fitted as a whole.
_FIT = "_tensorhold_fit"


def fit(module: Any, budget: int | str | None = None) -> "Fit":
    """Makes a module, or a diffusers pipeline, run on the GPU with at most `budget` bytes for its weights.

    What does not fit is streamed from pinned memory, and the outputs stay the same bit for bit. `budget` may be a size
    such as "6GiB". By default, or as "auto", it is what the card has free, less room for activations. The module may be
    on the CPU or on a GPU. For one that is fitted already, this returns its `Fit`, after any change of budget. It needs
    no `install`. Raises `tensorhold.Error`, with the least that would do, for a budget that is too small.
    """
    import torch

    modules = list(dict.fromkeys(list_modules(module)))  # A pipeline may list one module under two names.
    wanted = None if budget in (None, "auto") else _parse_budget(budget)
    if not torch.cuda.is_available():
        raise tensorhold.Error("fit: a budget is for a GPU, and PyTorch finds none")
    existing = {vars(each).get(_FIT) for each in modules}
    if len(existing) == 1 and isinstance(found := existing.pop(), Fit):
        if budget is not None:
            found._model().set_budget(wanted)
        return found
    return Fit(modules, wanted)


class Fit:
    """The result of `fit`. The module keeps it alive."""

    def __init__(self, modules: list[Any], budget: int | None) -> None:
        from tensorhold.torch._streaming.model import StreamedModel

        self._streamed: StreamedModel | None = StreamedModel(modules, budget)
        for module in modules:
            vars(module)[_FIT] = self

    def stats(self) -> dict[str, int]:
        """Where the weights are, in bytes, and how much has been streamed so far."""
        return self._model().stats()

    def remove(self, device: Any = None) -> None:
        """Makes the weights ordinary tensors again, on `device` or else where they came from. Again, it does nothing.

        After a failure, such as a lack of memory there, the module is still fitted.
        """
        if self._streamed is not None:
            self._streamed.remove(device)
            for module in self._streamed.modules:
                del vars(module)[_FIT]
            self._streamed = None

    def __reduce__(self) -> NoReturn:
        raise tensorhold.Error("a fitted module cannot be copied or pickled: use its state_dict(), or remove() first")

    def _model(self) -> "StreamedModel":
        if self._streamed is None:
            raise tensorhold.Error("this Fit has been removed")
        return self._streamed
