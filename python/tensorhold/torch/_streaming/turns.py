"""What stands in for methods of a fitted model's modules."""

import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

import tensorhold
from tensorhold.torch._streaming.groups import Group, Groups

_REASON = (
    "tensorhold.torch.fit brings a block's weights in here, so compile the model block by block, as by block.compile()"
)


class Replacement:
    """Stands in for one method of one module, as an attribute of that module."""

    def __init__(self, module: Any, name: str) -> None:
        self._module, self._name = module, name
        self._former = vars(module).get(name)
        self.__wrapped__ = getattr(module, name)  # Transformers reads the signature of `forward`.
        self.__name__ = name
        self._is_undone = False
        vars(module)[name] = self

    def undo(self) -> None:
        """If another library has wrapped this object meanwhile, it stays and only passes calls on."""
        self._is_undone = True
        if vars(self._module).get(self._name) is self:
            del vars(self._module)[self._name]
            if self._former is not None:
                vars(self._module)[self._name] = self._former

    def __reduce__(self) -> Any:
        raise tensorhold.Error("a fitted module cannot be copied or pickled: use its state_dict(), or remove() first")


class Turn(Replacement):
    """A `forward` during which some groups are on the GPU. Unlike a hook, it lies outside what `compile` traces."""

    def __init__(self, module: Any, owner: Groups, groups: list[Group], announce: Callable[[], None] | None) -> None:
        super().__init__(module, "forward")
        self._owner, self._groups, self._announce = owner, groups, announce

    @torch.compiler.disable(recursive=False, reason=_REASON)  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_undone:
            return self.__wrapped__(*args, **kwargs)
        result = None
        try:
            self._begin()
            try:
                result = self.__wrapped__(*args, **kwargs)
            finally:
                self._end(result)
        except KeyboardInterrupt:
            self._recover()
            raise
        return result

    def _begin(self) -> None:
        if self._announce is not None:
            self._announce()
        self._owner.begin_turn(self._groups, is_forward=True)

    def _end(self, result: Any) -> None:
        self._owner.end_turn()
        self._owner.guard_views(result)

    def _recover(self) -> None:
        """Only the outermost turn cleans up, since the program may catch the interrupt inside another."""
        code = inspect.unwrap(Turn.__call__).__code__
        turns = [frame.f_locals["self"] for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is code]
        if sum(turn._owner is self._owner for turn in turns) == 1:
            self._owner.abandon_turns()


class ConversionCheck(Replacement):
    """Refuses `to`, `half` and their like before they have changed any tensor, unless they would change none."""

    def __init__(self, module: Any, device: Any) -> None:
        super().__init__(module, "_apply")
        self._device = device

    def __call__(self, convert: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        layouts = {(each.dtype, each.shape, each.stride()) for each in self._module.parameters()}
        for dtype, shape, strides in layouts if not self._is_undone else ():
            # Without elements, it needs neither memory nor a kernel.
            sample = torch.empty_strided((0, *shape[1:]), strides or (1,), dtype=dtype, device=self._device)
            converted = convert(sample)
            if (converted.dtype, converted.device) != (dtype, self._device):
                raise tensorhold.Error(
                    f"a fitted module stays on {self._device} in its present types, and cannot become "
                    f"{converted.dtype} on {converted.device}; call remove() on the Fit first"
                )
            if converted.stride() != sample.stride():
                raise tensorhold.Error("a fitted module keeps its memory format; call remove() on the Fit first")
        return self.__wrapped__(convert, *args, **kwargs)


def _keep_from_compiler(*functions: Any) -> None:
    """As `torch.compiler.disable`, without the cost of a wrapper in each call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(inspect.unwrap(function).__code__, skip)


_keep_from_compiler(Turn._begin, Turn._end, Turn._recover)
