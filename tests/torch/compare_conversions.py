"""Compares every conversion of Tensorhold's `copy` with `torch.Tensor.to`, bit for bit but for the payloads of NaNs.

Usage: compare_conversions.py BRIDGE [DEVICE...], where each device is cpu or cuda. The default is both.
"""

import ctypes
import itertools
import math
import sys

import torch

# The values of tensorhold::DataType.
FLOATS = {
    torch.float64: 64,
    torch.float32: 0,
    torch.float16: 1,
    torch.bfloat16: 7,
    torch.float8_e4m3fn: 6,
    torch.float8_e5m2: 69,
}
INTEGERS = {
    torch.int8: 2,
    torch.uint8: 5,
    torch.int16: 65,
    torch.uint16: 66,
    torch.int32: 3,
    torch.uint32: 67,
    torch.int64: 8,
    torch.uint64: 68,
}
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(values):
    return values.view(BITS[values.dtype.itemsize])


def every_value(dtype):
    half = 1 << (8 * dtype.itemsize - 1)
    return torch.arange(-half, half).to(BITS[dtype.itemsize]).view(dtype)


def with_neighbours(values):
    return torch.cat([bits_of(values) + step for step in (-1, 0, 1)]).view(values.dtype)


def ties(dtype):
    """The values halfway between two of `dtype`, and where it overflows."""
    values = every_value(dtype).double()
    values = values[values.isfinite() & (values >= 0)].unique()
    values = torch.cat([values, 2 * values[-1:] - values[-2:-1]])
    return (values[:-1] + values[1:]) / 2


def make_inputs(dtype):
    if dtype.itemsize <= 2:
        return every_value(dtype)
    noise = torch.randint(0, 256, (dtype.itemsize << 16,), dtype=torch.uint8).view(dtype)
    if not dtype.is_floating_point:
        return noise
    special = torch.tensor([0, math.inf, math.nan], dtype=torch.float64)
    edges = with_neighbours(torch.cat([special, *(ties(narrow) for narrow in FLOATS if narrow.itemsize <= 2)]).float())
    if dtype == torch.float64:
        edges = with_neighbours(edges.double())
    return torch.cat([noise, torch.randn(1 << 16, dtype=dtype), edges, -edges])


def find_difference(convert, source, expected, device):
    """Describes how Tensorhold's conversion of `source` differs from `expected`, or gives None."""
    codes = FLOATS | INTEGERS
    actual = torch.empty_like(expected)
    arrays = codes[source.dtype], source.data_ptr(), codes[actual.dtype], actual.data_ptr()
    if error := convert(*arrays, len(source), device == "cuda"):
        return error.decode()
    wrong = bits_of(actual) != bits_of(expected)
    if actual.is_floating_point():
        wrong &= ~(actual.float().isnan() & expected.float().isnan())
    if not wrong.any():
        return None
    first = wrong.nonzero()[0]
    given, got, wanted = (bits_of(each)[first].item() % 256**each.dtype.itemsize for each in (source, actual, expected))
    return f"{wrong.sum()} of {len(source)} differ; {given:#x} became {got:#x}, not {wanted:#x}"


def main(bridge, *devices):
    convert = ctypes.CDLL(bridge).convertArray
    convert.argtypes = [ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_bool]
    convert.restype = ctypes.c_char_p
    torch.manual_seed(1)
    torch.set_num_threads(1)
    inputs = {dtype: make_inputs(dtype) for dtype in FLOATS | INTEGERS}
    pairs = [*itertools.permutations(FLOATS, 2), *itertools.permutations(INTEGERS, 2)]
    failures = 0
    for device in devices or ("cpu", "cuda"):
        peer = device if torch.cuda.is_available() else "cpu"
        for source, target in pairs:
            expected = inputs[source].to(peer).to(target).cpu()
            if difference := find_difference(convert, inputs[source], expected, device):
                print(f"{source} to {target} on {device}: {difference}")
                failures += 1
        print(f"Compared {len(pairs)} pairs on {device} with PyTorch {torch.__version__} on {peer}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
