"""What the extension does in its own way, so that one build serves many versions of Python."""

import sys

import numpy as np
import pytest
from support import assert_same, filled, sample

import tensorhold as th
from tensorhold import _core

needs_headers = pytest.mark.skipif(".abi3." in _core.__file__, reason="this build has only the probe's word for it")


@needs_headers
def test_the_probe_finds_the_fields_that_the_headers_declare():
    assert _core._probed_state_layout() == _core._state_layout()


def test_the_probe_finds_the_same_in_a_generator_that_handles_an_exception_under_a_tracer():
    def probe():
        try:
            raise KeyError
        except KeyError:
            yield _core._probed_state_layout()

    def trace(*_event):
        return trace

    older = sys.gettrace()
    sys.settrace(trace)
    try:
        (found,) = probe()
    finally:
        sys.settrace(older)
    assert found == _core._state_layout()


def test_a_tensor_is_a_sequence_of_its_rows():
    values = sample()
    tensor = filled(values, "cpu")
    assert_same(np.stack([np.asarray(row) for row in tensor]), values)
    assert_same(np.stack([np.asarray(row) for row in reversed(tensor)]), values[::-1])
    assert_same(th.Tensor.__getitem__(tensor, (None, -1)), values[None, -1])
