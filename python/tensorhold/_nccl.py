"""The setting that keeps NCCL from registering memory whose pages can move or sleep."""

import os


def stop_graph_registration() -> None:
    """By default NCCL registers the buffers of every collective that is captured, and goes on using their old pages.

    The user's own value stays. NCCL takes an empty one for none.
    """
    if not os.environ.get("NCCL_GRAPH_REGISTER"):
        os.environ["NCCL_GRAPH_REGISTER"] = "0"
