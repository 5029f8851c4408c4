"""Tensorhold's plugin for vLLM: `--load-format tensorhold`, and `--sleep-mode-backend tensorhold`.

vLLM runs `register` in every process. This package lies beside `tensorhold`, and imports that only when one of the
flags asks for it, so that an engine without them is exactly as it was.
"""

import functools
import logging
from typing import Any

NAME = "tensorhold"
_SUPPORTED = "0.36"


def check_version() -> None:
    """The plugin builds on parts of vLLM that change between its releases."""
    import vllm

    if not vllm.__version__.startswith(_SUPPORTED + "."):
        raise RuntimeError(
            f"Tensorhold's plugin supports vLLM {_SUPPORTED}, but this is {vllm.__version__}: run "
            f"`pip install 'vllm=={_SUPPORTED}.*'`, upgrade Tensorhold, or leave its flags out"
        )


@functools.cache
def register() -> None:
    try:
        from vllm.device_allocator.sleep_mode_backend import SleepModeBackendFactory
        from vllm.model_executor.model_loader import register_model_loader
        from vllm.v1.worker.worker_base import WorkerBase

        from tensorhold_vllm.loader import Loader
    except ImportError as error:
        # An engine that does not want the plugin must still start.
        import vllm

        message = "Tensorhold's plugin supports vLLM %s, and is left out of vLLM %s (%s)"
        logging.getLogger("vllm").warning(message, _SUPPORTED, vllm.__version__, error)
        return
    register_model_loader(NAME)(Loader)
    SleepModeBackendFactory.register_backend(NAME, "tensorhold_vllm.sleep", "Backend")
    initialize = WorkerBase.__init__

    @functools.wraps(initialize)
    def initialize_and_attach(worker: Any, *args: Any, **kwargs: Any) -> None:
        initialize(worker, *args, **kwargs)
        config = worker.vllm_config.model_config
        if getattr(config, "sleep_mode_backend", None) == NAME and config.enable_sleep_mode:
            check_version()
            from tensorhold_vllm.sleep import attach

            attach(worker)

    # A back end is told when to sleep, but has no say in how the worker allocates.
    WorkerBase.__init__ = initialize_and_attach
