"""`from_pretrained` for the classes of Transformers and diffusers, with the bytes moved by our loader."""

import importlib.util
import sys
from typing import Any

from tensorhold import Error
from tensorhold._checkpoint import Path
from tensorhold._core import _parse_budget
from tensorhold.torch._adopt import adopt
from tensorhold.torch._fit import fit
from tensorhold.torch._library_hooks import Load, hook_diffusers, hook_transformers, loading

# With any of these the caller has said where the weights go.
_PLACEMENTS = ("device_map", "tp_plan", "distributed_config", "device_mesh", "parallel_config")


def from_pretrained(
    cls: Any,
    name_or_folder: Path,
    *args: Any,
    tag: str | None = None,
    budget: int | str | None = None,
    **kwargs: Any,
) -> Any:
    """What `cls.from_pretrained` gives, for a class or pipeline of Transformers or diffusers, but sooner.

    The result is on the current GPU, if there is one and `device_map` does not say otherwise. With `tag` it is
    sleepable under that tag, as after `adopt`. With `budget`, which may be "auto", it is as after `fit`, and is never
    whole in memory; `fit(result)` gives its `Fit`. What cannot be sped up loads the ordinary way, and a line on
    standard error says why. It needs no `install` and no compiler.
    """
    import torch

    if budget is None:
        result = _load(cls, name_or_folder, args, kwargs, Load(tag))
        if tag is not None:
            adopt(_model_in(result), tag)
        return result

    if budget != "auto":
        _parse_budget(budget)
    if tag is not None:
        raise ValueError("a model has either a tag or a budget: weights under a budget do not sleep")
    if placed := [name for name in _PLACEMENTS if name in kwargs]:
        raise ValueError(f"a budget decides where the weights go, so leave out {placed[0]}")
    if not torch.cuda.is_available():
        raise Error("a budget is for a GPU, and PyTorch finds none")
    with torch.inference_mode(False), torch.device("cpu"):
        result = _load(cls, name_or_folder, args, kwargs, Load(None, defers=True))
    fit(_model_in(result), budget)
    return result


def _model_in(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result  # As with output_loading_info.


def _load(cls: Any, name_or_folder: Path, args: tuple[Any, ...], kwargs: dict[str, Any], load: Load) -> Any:
    import torch

    libraries = {each.__module__.partition(".")[0] for each in cls.__mro__}
    is_pipeline = "diffusers" in libraries and not issubclass(cls, torch.nn.Module) and "Pipeline" in str(cls.__mro__)
    if "diffusers" in libraries:
        hook_diffusers(load)
    if "transformers" in libraries or (is_pipeline and importlib.util.find_spec("transformers")):
        hook_transformers(load)

    device = None
    is_placed = any(name in kwargs for name in _PLACEMENTS) or torch.get_default_device().type != "cpu"
    # Under a budget the library builds the model on the CPU, where whatever it reads itself waits for `fit`.
    if not is_placed and not load.defers and torch.cuda.is_available():
        device = f"cuda:{torch.cuda.current_device()}"
        if importlib.util.find_spec("accelerate") is None:
            load.explain("only accelerate can put weights straight on the GPU: run `pip install accelerate`")
        elif kwargs.get("low_cpu_mem_usage", True) and not getattr(cls, "_load_connected_pipes", False):
            kwargs["device_map"] = "cuda" if is_pipeline else device  # A pipeline takes no index.

    with loading(load):
        result = cls.from_pretrained(name_or_folder, *args, **kwargs)
    if not load.has_read:
        load.explain(f"{cls.__name__} opened no safetensors file through Transformers or diffusers")
    if load.reason is not None:
        print(f"tensorhold: loading the ordinary way, since {load.reason}", file=sys.stderr)

    # A pipeline's `device_map` does not reach the components that the caller has passed.
    if device is not None and (is_pipeline or "device_map" not in kwargs):
        _model_in(result).to(device)
    return result
