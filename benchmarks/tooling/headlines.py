"""The figures that the chart and the README show, each beside the best peer."""

import contextlib
import dataclasses
import textwrap
from collections.abc import Collection, Sequence

from tooling.names import CACHED, CALL, FIRST_FOOTPRINT, KERNELS, LOADERS, OFFLOADERS, POOL_PEERS, TORCH_MODES, TRACES
from tooling.results import OURS, MissingFigureError, Result, format_number, is_more_better


@dataclasses.dataclass(frozen=True)
class Headline:
    title: str
    unit: str
    section: str
    table: str
    rows: tuple[str, ...]  # Several give their geometric mean.
    peers: tuple[str, ...]
    sentence: str = ""  # For the README, with {ours} and {peer}.
    gain: str = ""  # What a user gains. It puts the sentence on the README's first screen.
    takes_any_settings: bool = False  # A peer then counts with each of the settings that follow its name.

    @property
    def is_more_better(self) -> bool:
        return is_more_better(self.table, self.rows[0])


_FOOTPRINT = "reserved over live bytes"
_BUSY = "Pool, first pass on 4 busy streams"

# fmt: off
HEADLINES = (
    Headline("Swapping two models of 16 GB", "ms", "sleep", "Milliseconds for a model of 16 GB",
        ("Swap, weights unchanged",), ("torch_memory_saver",),
        "One model of 16 GB takes another's place on the GPU in {ours} ms, if its weights have not changed since their "
        "last sleep, against {peer} ms with torch_memory_saver",
        gain="Swap models"),
    Headline("from_pretrained, a model of 6.5 GB", "seconds", "pretrained", "Seconds for from_pretrained",
        ("Dense, 6.5 GB",), ("Transformers",),
        "`from_pretrained` loads 6.5 GB from the page cache in {ours} s, against {peer} s with Transformers alone",
        gain="Load them quickly"),
    Headline("Decoding 16 GB, half of it streamed", "ms a token", "streaming",
        "Milliseconds a token for a Llama of 16 GB", ("Half streamed",), OFFLOADERS,
        "With half of a 16 GB Llama in host memory, a token takes {ours} ms, against {peer} ms with the quickest "
        "offloader in the same run",
        gain="Run models that do not fit", takes_any_settings=True),
    Headline("PyTorch, fine-tuning an LLM", _FOOTPRINT, "models", "Footprint", ("llm-finetune",), TORCH_MODES,
        "Fine-tuning an LLM reserves {ours} times the memory that its tensors need, against {peer} times with "
        "PyTorch's allocator at its best setting",
        gain="Waste almost no memory"),
    Headline("Pool through PyTorch, on four traces", "ns a call", "torch-pool", CALL, TRACES, TORCH_MODES,
        "Through PyTorch's `raw_alloc`, an allocation or a free takes {ours} ns, as the geometric mean over four "
        "traces of real models. PyTorch's allocator, at its best setting for each, takes {peer} ns"),
    Headline("Pool from C++, on four traces", "ns a call", "pool", CALL, TRACES, POOL_PEERS,
        "From C++, a call takes {ours} ns, as the geometric mean over four traces. The quickest of PyTorch, RMM and "
        "`cudaMallocAsync` on each takes {peer} ns"),
    Headline("Pool, first pass on four traces", _FOOTPRINT, "pool", FIRST_FOOTPRINT, TRACES, POOL_PEERS,
        "From C++, a first pass over those traces reserves {ours} times the live bytes, and the tightest of those "
        "peers {peer} times"),
    Headline("Pool, from 8 threads", "million calls a second", "pool", "Million calls a second",
        ("8 threads, each on its own stream",), POOL_PEERS),
    Headline("PyTorch, vision on four streams", _FOOTPRINT, "models", "Footprint", ("vision-streams",), TORCH_MODES,
        "Under PyTorch each stream keeps its own peak, so vision models that run on four streams reserve {ours} times "
        "their live bytes, against {peer} times with PyTorch's allocator"),
    Headline("Pageable memory to the GPU", "GB/s", "copies", "Pageable memory, GB/s", ("Pageable to GPU",),
        ("cudaMemcpy",), "Pageable memory reaches the GPU at {ours} GB/s, and with `cudaMemcpy` at {peer} GB/s"),
    Headline("Loading a cached checkpoint", "GB/s", "loading", CACHED, ("GB/s",), LOADERS,
        "A cached checkpoint loads at {ours} GB/s, and with the quickest other loader at {peer} GB/s"),
    Headline("Scattered 4 KiB blocks to the GPU", "GB/s", "copies", "4,096 scattered blocks, GB/s",
        ("4 KiB blocks to GPU",), ("cudaMemcpyBatchAsync",)),
    Headline("Pinning 2 GiB", "GB/s", "copies", "Pinned memory", ("Pinning 2 GiB, GB/s",), ("cudaHostAlloc",)),
    Headline(_BUSY, _FOOTPRINT, "pool", KERNELS, (FIRST_FOOTPRINT,), POOL_PEERS),
    Headline(_BUSY, "ms", "pool", KERNELS, ("First pass, ms",), POOL_PEERS),
    Headline("Loading, each at its quickest", "MiB of host memory", "loading", CACHED,
        ("Peak host MiB above the baseline",), LOADERS),
)
# fmt: on


@dataclasses.dataclass(frozen=True)
class Bar:
    name: str
    value: float


@dataclasses.dataclass(frozen=True)
class Panel:
    headline: Headline
    card: str
    ours: Bar
    best_peer: Bar

    @property
    def is_peer_ahead(self) -> bool:
        ours, peer = self.ours.value, self.best_peer.value
        return peer > ours if self.headline.is_more_better else peer < ours


def _with_settings(peers: Sequence[str], columns: Collection[str]) -> list[str]:
    """All columns of the peers. A peer without a column keeps its name, so that its figure is reported missing."""
    found = []
    for peer in peers:
        found += [column for column in columns if column.partition(",")[0] == peer] or [peer]
    return found


def _make_panel(headline: Headline, result: Result) -> Panel:
    table, rows, peers = headline.table, headline.rows, list(headline.peers)
    if headline.takes_any_settings:
        peers = _with_settings(peers, result.tables.get(table, {}).get(rows[0], {}))
    names = {result.best(table, row, peers)[1] for row in rows}
    return Panel(
        headline,
        result.machine["card"].removeprefix("NVIDIA ").split()[0],
        Bar(OURS, result.mean_of_best(table, rows, [OURS])),
        Bar(names.pop() if len(names) == 1 else "The best on each", result.mean_of_best(table, rows, peers)),
    )


def find_panels(results: dict[str, Result]) -> list[Panel]:
    """Leaves out a headline for which Tensorhold or any of its peers has no figure."""
    panels = []
    for headline in HEADLINES:
        with contextlib.suppress(MissingFigureError):
            panels.append(_make_panel(headline, results.get(headline.section, Result())))
    return panels


def _write_sentence(panel: Panel) -> str:
    headline = panel.headline
    text = headline.sentence.format(ours=format_number(panel.ours.value), peer=format_number(panel.best_peer.value))
    return (f"**{headline.gain}.** " if headline.gain else "") + f"{text} ({panel.card})."


def write_sentences(panels: list[Panel], *, of_gains: bool) -> str:
    """A Markdown list, of the headlines that name a gain or of the others."""
    items = [
        _write_sentence(panel) for panel in panels if panel.headline.sentence and bool(panel.headline.gain) == of_gains
    ]
    return "\n".join(textwrap.fill(item, 130, initial_indent="- ", subsequent_indent="  ") for item in items)
