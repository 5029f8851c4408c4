import weakref

import pytest
from support import NARROW_FLOATS, NUMPY_TYPES, altered, assert_same, delay, filled, misaligned, run_python, sample

import tensorhold as th


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    request.getfixturevalue("cuda_torch" if request.param == "cuda" else "torch")
    return request.param


def describe(tensor):
    return tensor.dtype, tensor.device, tensor.shape, (tensor.data_ptr(), tensor.stride()) if tensor.numel() else None


def test_round_trips_every_type_and_layout(torch, device):
    for name in (*NUMPY_TYPES, *NARROW_FLOATS):
        whole = torch.empty(4, 6, dtype=getattr(torch, name), device=device)
        for theirs in (whole, whole[1, 2], whole[:0], whole.T, whole[1:, ::2], whole[0].expand(3, 6)):
            ours = th.from_dlpack(theirs)
            assert (ours.dtype, ours.shape) == (name, theirs.shape)
            assert describe(torch.from_dlpack(ours)) == describe(theirs)
        assert th.empty(1, whole.dtype).dtype == name


def test_round_trips_fp4_in_pairs(torch, device):
    theirs = torch.empty(4, 6, dtype=torch.float4_e2m1fn_x2, device=device)
    ours = th.from_dlpack(theirs)
    assert (ours.dtype, ours.shape) == ("float4_e2m1fn", (4, 12))
    assert describe(torch.from_dlpack(ours[1:, 2:6])) == describe(theirs[1:, 1:3])
    with pytest.raises(BufferError, match="last axis"):
        th.from_dlpack(theirs.T)


def test_shares_each_memory(torch, memory, request):
    if memory in ("gpu", "managed"):
        request.getfixturevalue("cuda_torch")
    ours = filled(sample(), memory)
    theirs = torch.from_dlpack(ours)
    assert theirs.data_ptr() == ours.data_ptr
    theirs += 1
    assert_same(ours, sample() + 1)
    del ours
    assert_same(theirs.cpu().numpy(), sample() + 1)


def test_takes_misaligned_data(torch):
    theirs = torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1)
    th.copy(sample(shape=(8,)), theirs)
    assert torch.from_dlpack(th.from_dlpack(theirs)).tolist() == sample(shape=(8,)).tolist()


def test_refuses_misaligned_data_on_a_gpu(cuda_torch):
    ours = misaligned(sample(), "gpu")
    with pytest.raises(BufferError, match="misaligned"):
        cuda_torch.from_dlpack(ours)
    assert_same(cuda_torch.from_dlpack(ours, copy=True).cpu().numpy(), sample())


def test_takes_a_read_only_tensor(torch, device):
    ours = altered(filled(sample(), "gpu" if device == "cuda" else "cpu"), readonly=True)
    assert_same(torch.from_dlpack(ours).cpu().numpy(), sample())


def test_raises_for_what_either_side_cannot_take(torch, device):
    ours = th.from_dlpack(torch.from_numpy(sample()).to(device))[::-1]

    class Wrapper:
        def __dlpack__(self, **arguments):
            return ours.__dlpack__(**arguments)

        def __dlpack_device__(self):
            return ours.__dlpack_device__()

    for take, given in ((torch.from_dlpack, ours), (torch.from_dlpack, Wrapper()), (torch.as_tensor, ours)):
        with pytest.raises(BufferError, match="negative strides"):
            take(given)
    assert_same(torch.from_dlpack(ours, copy=True).cpu().numpy(), sample()[::-1])
    for theirs in (torch.ones(2).to_sparse(), torch.ones(2, device="meta"), torch.empty(2, dtype=torch.bits8)):
        with pytest.raises(BufferError, match="PyTorch cannot share"):
            th.from_dlpack(theirs)
    for name in ("int4", "float6_e2m3fn", "float4_e2m1fn"):
        with pytest.raises((BufferError, RuntimeError), match=r"(?i)unsupported"):
            torch.from_dlpack(th.empty(3, name))


def test_refuses_an_empty_shape_that_would_abort_it(torch):
    for copy in (None, True):
        with pytest.raises(BufferError, match="overflows"):
            torch.from_dlpack(th.empty((2**40, 2**40, 0)), copy=copy)


@pytest.mark.parametrize("size", [0, 4, 4 * 4096 - 1])
def test_refuses_a_view_of_shrunken_storage(torch, size):
    theirs = torch.ones(4096)[2000:]
    theirs.untyped_storage().resize_(size)
    with pytest.raises(BufferError, match="storage"):
        th.from_dlpack(theirs)


def test_refuses_a_view_of_a_tensor_without_memory(torch):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    for theirs in torch._efficientzerotensor(4)[1:], torch.Tensor._make_wrapper_subclass(Wrapper, (3,), (1,), 4):
        with pytest.raises(BufferError, match="storage"):
            th.from_dlpack(theirs)


def test_refuses_a_pending_change_of_sign(torch):
    lazy = torch.tensor([[1 + 2j, 3 + 4j]]).conj()
    for theirs in (lazy, lazy.imag, lazy.imag[0, 0], lazy.imag[:, :1].flatten(), lazy.imag.as_strided((2,), (1,))):
        with pytest.raises(BufferError, match="resolve_neg"):
            th.from_dlpack(theirs)
        assert_same(th.from_dlpack(theirs.resolve_conj().resolve_neg()), theirs.numpy(force=True))


def test_holds_the_tensor_and_lets_go(torch, device):
    theirs = torch.empty(4, device=device)
    storage = weakref.ref(theirs.untyped_storage())
    back = torch.from_dlpack(th.from_dlpack(theirs)[1:])
    theirs.data = torch.empty(1, device=device)
    assert storage() is not None
    del back
    assert storage() is None


def test_exits_cleanly_with_tensors_on_both_sides(torch, device):
    run_python(f"""
        import numpy as np, tensorhold as th, torch
        ours = th.from_dlpack(torch.empty(4, device="{device}"))
        kinds = ("cpu", "pinned", "managed", "gpu") if "{device}" == "cuda" else ("cpu",)
        cycle = [torch.from_dlpack(ours), ours.__dlpack__(), *(torch.from_dlpack(ours.to(kind)) for kind in kinds)]
        cycle.append(cycle)
    """)


def test_converts_straight_between_its_tensors(torch, device):
    source = torch.randn(33, 17).to(device)
    weight = torch.nn.Parameter(torch.empty(17, 33, dtype=torch.bfloat16, device=device))
    th.copy(source.T, weight)
    assert torch.equal(weight.detach().cpu(), source.cpu().T.bfloat16())


def test_follows_a_delayed_producer_both_ways(cuda_torch):
    torch = cuda_torch
    values = torch.from_numpy(sample()).cuda()
    theirs, ours = torch.zeros(4, 6).cuda(), th.zeros((4, 6), memory="gpu")
    producer, consumer, between = torch.cuda.Stream(), torch.cuda.Stream(), th.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        delay(producer.cuda_stream)
        theirs.copy_(values)
        imported = th.from_dlpack(theirs)
    th.copy(imported, ours, between)
    with torch.cuda.stream(consumer):
        assert_same(torch.from_dlpack(ours).cpu().numpy(), sample())
        assert torch.as_tensor(ours, device="cuda").data_ptr() == ours.data_ptr


def test_tells_its_own_streams_from_those_that_it_borrows(cuda_torch):
    torch, stream = cuda_torch, th.Stream()
    own, external = torch.cuda.Stream(), torch.cuda.ExternalStream(stream.handle)
    assert own.stream_id != own.cuda_stream
    assert external.stream_id == external.cuda_stream
    source = filled(sample("float64"), "gpu")
    with torch.cuda.stream(external):
        delay(stream.handle)
        ours = source.to(dtype="float32")
    del external, stream
    assert_same(ours, sample())


def test_copies_on_the_current_stream_and_in_its_graph(cuda_torch):
    torch = cuda_torch
    source, middle = torch.zeros(4, 6).cuda(), th.zeros((4, 6), memory="gpu")
    destination = torch.zeros(4, 6, dtype=torch.float16).cuda()
    th.copy(source, destination)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        th.copy(source, middle)
        th.copy(torch.from_dlpack(middle), destination)
    th.copy(sample(), source)
    graph.replay()
    assert_same(destination.cpu().numpy(), sample("float16"))


def test_its_freed_tensor_outlasts_our_copy(cuda_torch):
    torch = cuda_torch
    stream, ours = th.Stream(), th.empty((4, 6), memory="gpu")
    for make in (lambda values: values.cuda(), lambda values: values.pin_memory()):
        theirs = make(torch.from_numpy(sample()))
        delay(stream.handle)
        th.copy(theirs, ours, stream)
        del theirs
        _successor = make(torch.zeros(4, 6))
        assert_same(ours, sample())
