"""Uses the parts of a manylinux wheel that depend on the C and C++ runtimes, and leaves saved.safetensors."""

import os
from pathlib import Path

import tensorhold as th

assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
assert "libstdc++.so.6.0.25" in Path("/proc/self/maps").read_text()

with th.tag("weights", limit="1.5GiB"):
    th.save({"weights": th.zeros((4096, 4096))}, "saved.safetensors")
    assert th.load("saved.safetensors")["weights"].to(dtype="float16").shape == (4096, 4096)
try:
    th.load("missing.safetensors")
except th.Error as error:
    assert "missing.safetensors" in str(error), error
else:
    raise AssertionError("the library's exception did not arrive")
