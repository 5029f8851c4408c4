"""PyTorch frees the GPU or pinned memory of a tensor that Tensorhold has."""

import pytest
import torch
from memory import MIB, empty, fill, holds, pinned
from support import delay, run_python

import tensorhold as th

MOVES = {"grows": lambda x: x.resize_(8 * MIB), "storage to 0": lambda x: x.untyped_storage().resize_(0)}
each_move = pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)


@each_move
@pytest.mark.parametrize("make", [empty, lambda size: pinned(size, 0)], ids=["gpu", "pinned"])
def test_an_import_that_has_moved_is_refused(make, move):
    theirs, source = make(MIB), empty(MIB)
    ours = th.from_dlpack(theirs)
    th.copy(source, ours)
    move(theirs)
    for use in (lambda: th.copy(source, ours), lambda: ours.__dlpack__(stream=-1), lambda: ours.to("managed")):
        with pytest.raises(BufferError, match="PyTorch has freed"):
            use()


@each_move
def test_an_import_that_was_passed_on_keeps_its_block(move):
    theirs = fill(empty(MIB), 1)
    passed = torch.from_dlpack(th.from_dlpack(theirs))
    move(theirs)
    torch.cuda.synchronize()
    others = [fill(empty(MIB), 2) for _ in range(4)]
    assert holds(passed, 1) and all(holds(other, 2) for other in others)


def test_a_kept_block_outlasts_work_that_was_queued_after_the_resize():
    theirs, result, side = fill(empty(MIB), 1), empty(MIB), torch.cuda.Stream()
    passed = torch.from_dlpack(th.from_dlpack(theirs))
    theirs.untyped_storage().resize_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        delay(side.cuda_stream)
        result.copy_(passed)
    del passed
    _others = [fill(empty(MIB), 2) for _ in range(4)]
    side.synchronize()
    assert holds(result, 1)


@pytest.mark.parametrize("allocator", ["ours", "native"])
def test_a_queued_copy_outlasts_the_resize_of_its_gpu_operand(allocator):
    run_python(f"""
        import numpy as np, tensorhold as th, tensorhold.torch, torch
        if "{allocator}" == "ours":
            tensorhold.torch.install()
        from memory import MIB, empty, fill
        from support import Foreign, delay

        for form in (lambda x: x, th.from_dlpack, Foreign):
            theirs, stream, result = fill(empty(MIB), 1), th.Stream(), th.empty(MIB, "uint8", "gpu")
            delay(stream.handle)
            th.copy(form(theirs), result, stream)
            theirs.untyped_storage().resize_(0)
            others = [fill(empty(MIB), 2) for _ in range(4)]
            assert (np.asarray(result) == 1).all()

            # PyTorch's free comes after the stream's end.
            th.copy(form(others[0]), result, stream)
            stream.synchronize()
            del stream, result, others
            torch.cuda.empty_cache()
    """)


@pytest.mark.parametrize("allocator", ["ours", "native"])
def test_a_queued_copy_outlasts_the_end_of_its_pinned_operand(allocator):
    run_python(f"""
        import tensorhold as th, tensorhold.torch, torch
        if "{allocator}" == "ours":
            tensorhold.torch.install()
        from memory import MIB, empty, fill, pinned
        from support import delay

        source, stream = fill(empty(MIB), 1), th.Stream()
        for end in (lambda held: held[0].resize_(4 * MIB), list.clear):
            # With these in the cache, nothing below waits for the driver.
            spare = [pinned(size, 0) for size in [4 * MIB] + [MIB] * 5]
            del spare
            held = [pinned(MIB, 0)]
            th.copy(source, held[0], stream)
            delay(stream.handle, 300)
            th.copy(source, held[0], stream)
            end(held)
            others = [pinned(MIB, 2) for _ in range(4)]
            stream.synchronize()
            assert all((other == 2).all() for other in others)
            assert torch.cuda.current_stream() == torch.cuda.default_stream()
    """)


def test_a_pinned_import_that_was_left_to_a_stream_cannot_be_resized():
    theirs, stream = pinned(MIB, 1), th.Stream()
    th.copy(th.from_dlpack(theirs), empty(MIB), stream)
    with pytest.raises(RuntimeError, match="not resizable"):
        theirs.untyped_storage().resize_(0)
    stream.synchronize()
