"""A freed block leaves its stream only once the whole device has finished the work queued at the free."""

import contextlib
import random
from dataclasses import dataclass, field

import pytest
import torch
from memory import GIB, MIB, empty, external_stream, fill, holds, overlap, room_for, span_of
from support import blocked, delay

import tensorhold as th

SIZES = (512, 40_000, MIB, 3 * MIB, 8 * MIB, 21 * MIB)
EDGE = 256  # The bytes that a read takes from each end of a tensor.
STEPS = 300
STRAY = 0  # What others write, and no tensor of a program holds.


@dataclass
class Value:
    tensor: torch.Tensor
    byte: int
    home: torch.cuda.Stream
    written: torch.cuda.Event
    readers: list = field(default_factory=list)


class Program:
    """Takes random steps that are right on PyTorch's allocator, where only a block's own stream gets it again.

    So a read on another stream is either announced, or the block's stream waits for it before it next allocates.
    """

    def __init__(self, seed, streams):
        self.draw = random.Random(seed)
        self.streams = streams
        self.owed = {stream: [] for stream in streams}
        self.live = []
        self.seen = empty(STEPS * 2 * EDGE).view(STEPS, 2, EDGE)
        self.expected = []
        torch.cuda.synchronize()

    def run(self):
        steps = {self.write: 30, self.read: 30, self.free: 30, self.own_tensor: 5, self.private_pool: 2}
        steps[torch.cuda.empty_cache] = 1
        for step in self.draw.choices(list(steps), list(steps.values()), k=STEPS):
            with torch.cuda.stream(self.draw.choice(self.streams)):
                step()
        torch.cuda.synchronize()
        seen = self.seen[: len(self.expected)].cpu()
        assert len(self.expected) > STEPS // 10
        assert [row.unique().tolist() for row in seen] == [[byte] for byte in self.expected]

    def write(self):
        if len(self.live) == 6:
            return
        stream, byte = torch.cuda.current_stream(), self.draw.randint(1, 255)
        while self.owed[stream]:
            stream.wait_stream(self.owed[stream].pop())
        tensor = fill(empty(self.draw.choice(SIZES)), byte)
        self.live.append(Value(tensor, byte, stream, stream.record_event()))

    def read(self):
        if not self.live:
            return
        stream, value = torch.cuda.current_stream(), self.draw.choice(self.live)
        stream.wait_event(value.written)
        delay(stream.cuda_stream, self.draw.choice((1, 2, 20)))
        first, last = self.seen[len(self.expected)]
        first.copy_(value.tensor[:EDGE])
        last.copy_(value.tensor[-EDGE:])
        self.expected.append(value.byte)
        value.readers.append(stream)

    def free(self):
        if not self.live:
            return
        value = self.live.pop(self.draw.randrange(len(self.live)))
        for reader in value.readers:
            if self.draw.random() < 0.2:
                value.tensor.record_stream(reader)
            else:
                self.owed[value.home].append(reader)

    def own_tensor(self):
        th.zeros(self.draw.choice(SIZES), "uint8", "gpu")

    def private_pool(self):
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            fill(empty(self.draw.choice(SIZES)), STRAY)


@pytest.mark.parametrize("seed", range(12))
def test_programs_that_are_right_on_pytorch_read_what_they_wrote(seed):
    is_tight = seed % 3 == 0
    with external_stream() as external, room_for(180 * MIB) if is_tight else contextlib.nullcontext():
        Program(seed, [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream(), external]).run()


def by_another_stream(size):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        others = [(stream.synchronize(), fill(empty(size), STRAY)) for _ in range(3)]
    return others


def by_our_own_tensor(size):
    return [th.zeros(size, "uint8", "gpu") for _ in range(3)]


def by_a_graph(size):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        tensor = fill(empty(size), STRAY)
        graph.capture_end()
        graph.replay()
    return graph, tensor


def by_the_driver(_size):
    torch.cuda.empty_cache()


def by_a_move_and_then_the_driver(size):
    """The block's pages serve a larger request, which leaves the old addresses as aliases."""
    empty(3 * size)
    torch.cuda.empty_cache()


@pytest.mark.parametrize("is_announced_elsewhere", [False, True])
@pytest.mark.parametrize(
    "take", [by_another_stream, by_our_own_tensor, by_a_graph, by_the_driver, by_a_move_and_then_the_driver]
)
def test_a_block_stays_while_a_third_stream_reads_it(take, is_announced_elsewhere):
    size, reader = 32 * MIB, torch.cuda.Stream()
    result, source, _behind = empty(size), fill(empty(size), 1), empty(size)
    torch.cuda.synchronize()
    with torch.cuda.stream(reader):
        delay(reader.cuda_stream, 300)
        result.copy_(source)
    if is_announced_elsewhere:
        source.record_stream(torch.cuda.Stream())
    del source
    _kept = take(size)
    torch.cuda.synchronize()
    assert holds(result, 1)


@pytest.mark.parametrize("kind", ["own", "external"])
def test_a_stream_gets_its_block_again_while_the_device_is_busy(kind):
    with external_stream() as external, blocked(th.Stream()):
        home, reader = external if kind == "external" else torch.cuda.Stream(), torch.cuda.Stream()
        before = torch.cuda.memory_reserved()
        for step in range(20):
            with torch.cuda.stream(home):
                tensor = empty(64 * MIB)
            if step % 2:
                tensor.record_stream(reader)
            del tensor
            reader.synchronize()
        assert torch.cuda.memory_reserved() - before <= 3 * 64 * MIB


def test_the_pool_grows_rather_than_wait_for_a_busy_device():
    spans = []
    with blocked(th.Stream()):
        for _ in range(3):
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = empty(600 * MIB)
            assert not any(overlap(span, tensor) for span in spans)
            spans.append(span_of(tensor))
            del tensor


@pytest.mark.parametrize(("limit", "most"), [(None, 1.35), (1.12, 1.07)])
def test_busy_streams_reserve_about_what_each_needs(limit, most):
    """Within a step the device never catches up, so no stream can use what another has freed in it."""
    streams = [torch.cuda.Stream() for _ in range(4)]

    def run_steps(allocate):
        draw, peaks = random.Random(0), dict.fromkeys(streams, 0)
        for _step in range(12):
            with blocked(th.Stream()):
                for stream in draw.choices(streams, k=40):
                    scale, tensors = draw.choice((1, 5, 20)), []
                    for _layer in range(30):
                        size = draw.randint(2, 40) * scale * MIB
                        with torch.cuda.stream(stream):
                            tensors.append((size, allocate(size)))
                        peaks[stream] = max(peaks[stream], sum(each for each, _ in tensors))
                        if len(tensors) == 4:
                            del tensors[draw.randrange(3)]
                    tensors.clear()
            torch.cuda.synchronize()
        return sum(peaks.values())

    needed, before = run_steps(lambda _size: None), torch.cuda.memory_reserved()
    with room_for(int(limit * needed)) if limit else contextlib.nullcontext():
        run_steps(empty)
    assert torch.cuda.max_memory_reserved() - before <= most * needed


def test_at_the_limit_small_tensors_of_new_streams_pin_no_large_pages():
    with room_for(8 * GIB + 8 * MIB):
        empty(8 * GIB)
        torch.cuda.synchronize()
        kept = []
        for size in 8 * (2, 20):
            with torch.cuda.stream(torch.cuda.Stream()):
                kept.append(empty(size * MIB))
        assert holds(fill(empty(7 * GIB + 600 * MIB)[-MIB:], 1), 1)


def test_a_capture_gets_a_block_whose_announced_reader_was_busy_when_it_began():
    reader, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with room_for(256 * MIB + 8 * MIB):
        delay(reader.cuda_stream)
        empty(256 * MIB).record_stream(reader)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            result = fill(empty(200 * MIB)[:MIB], 1)
            graph.capture_end()
    graph.replay()
    assert holds(result, 1)


def test_at_the_limit_a_request_waits_for_the_device():
    size, reader = 64 * MIB, torch.cuda.Stream()
    result = empty(size)
    with room_for(size + 8 * MIB):
        source = fill(empty(size), 1)
        torch.cuda.synchronize()
        with torch.cuda.stream(reader):
            delay(reader.cuda_stream)
            result.copy_(source)
        del source
        with torch.cuda.stream(torch.cuda.Stream()):
            other = fill(empty(size), STRAY)
        torch.cuda.synchronize()
    assert holds(result, 1) and holds(other, STRAY)
