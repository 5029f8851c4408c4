"""Times torch_memory_saver on the sleep benchmark's model, with its backup retained. It needs PyTorch's allocator."""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable

from report import note, report_figure, report_samples, report_version, seconds
from sleep_model import FIRST_SLEEP, ROUNDS, TIMES, UNCHANGED_SLEEP, UNCHANGED_SWAP, WAKE, Model, import_torch

PEER = "torch_memory_saver"


def main() -> int:
    if importlib.util.find_spec(PEER) is None:
        note(f"{PEER} is skipped: it is not installed")
        return 0
    if (torch := import_torch()) is None:
        return 0
    os.environ["TMS_RETAIN_CPU_BACKUP"] = "1"
    saver = importlib.import_module(PEER).torch_memory_saver
    saver.hook_mode = "torch"
    with saver.region(tag="weights", enable_cpu_backup=True):
        model = Model(torch, "weights")

    def milliseconds(step: Callable[[str], None]) -> float:
        return 1e3 * (seconds(lambda: step(model.tag)) + seconds(torch.cuda.synchronize))

    report_version(PEER, importlib.metadata.version(PEER))
    report_figure(TIMES, FIRST_SLEEP, PEER, milliseconds(saver.pause))
    saver.resume(model.tag)
    pairs = [(milliseconds(saver.pause), milliseconds(saver.resume)) for _ in range(ROUNDS)]
    model.check()
    report_samples(TIMES, UNCHANGED_SLEEP, PEER, [pause for pause, _ in pairs])
    report_samples(TIMES, WAKE, PEER, [resume for _, resume in pairs])
    report_samples(TIMES, UNCHANGED_SWAP, PEER, [pause + resume for pause, resume in pairs])
    os._exit(0)  # It ends the process with an error when its tensors are freed outside a region.


if __name__ == "__main__":
    sys.exit(main())
