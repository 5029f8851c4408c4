"""Builds the C and C++ examples against an installation, with the manual's own CMake lines, and runs them."""

import functools
import re
from pathlib import Path

import pytest
from context import CONTEXTS, surround
from manual import ROOT, blocks
from support import BUILD, CACHE, ON_STAND_IN, need_torch, run

CMAKE = CACHE["CMAKE_COMMAND"]
_IN_MAIN = "int main()\n{\n@EXAMPLE@\n}\n"
_CHECK = """\
#define CHECK(condition) \\
    if (!(condition)) { __builtin_printf("not so: %s\\n", #condition); return 1; }
"""


def is_for_nvcc(block):
    return any(sign in block.text for sign in ("<<<", "thrust::", "cudaStreamBeginCapture"))


def is_fragment(block):
    """It shows no includes, or only those beside `tensorhold.h`."""
    return "#include" not in block.text or is_for_nvcc(block)


def source_of(block):
    prelude = "#include <tensorhold/tensorhold.h>\nusing namespace tensorhold;\n" if is_fragment(block) else ""
    if block.language == "text":
        return prelude + CONTEXTS["text"][block.place]
    if "int main(" in block.text:
        return f'#line {block.line} "{ROOT / block.page}"\n{block.text}'
    includes = "".join(re.findall(r"^#include.*\n", block.text, re.MULTILINE))
    body = f'#line {block.line} "{ROOT / block.page}"\n' + re.sub(r"(?m)^#include.*", "", block.text)
    return includes + prelude + _CHECK + surround(block, body + '#line 1 "the context after it"\n', _IN_MAIN)


def target_of(block):
    return re.sub(r"\W", "_", f"{block}_{block.anchor}") + ("_fragment" if is_fragment(block) else "")


def lines_for(block):
    """The CMake block under its heading, or else that of the page on installation."""
    places = (block.place, "docs/reference/installation.md#c")
    return next(each for place in places for each in blocks("cmake") if each.place == place)


@pytest.fixture(scope="module")
def build(prefix, tmp_path_factory):
    """Builds an example with a CMake block, and returns the program."""
    examples = tmp_path_factory.mktemp("examples")
    for block in blocks("cpp", "text"):
        if not is_for_nvcc(block) and (block.language == "cpp" or block.place in CONTEXTS["text"]):
            (examples / f"{target_of(block)}.cpp").write_text(source_of(block))

    @functools.cache
    def configure(lines):
        project = tmp_path_factory.mktemp("engine")
        (project / "lines.cmake").write_text(lines)
        settings = {
            "CMAKE_PREFIX_PATH": prefix,
            "CMAKE_CXX_COMPILER": CACHE["CMAKE_CXX_COMPILER"],
            "TENSORHOLD_TORCH_ROOT": CACHE["TENSORHOLD_TORCH_ROOT"],
            "LINES": project / "lines.cmake",
            "EXAMPLES": examples,
            "DLPACK": BUILD / "dlpack",
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        run(CMAKE, "-S", Path(__file__).with_name("engine"), "-B", project, "-G", CACHE["CMAKE_GENERATOR"], *options)
        return project

    def build(block, lines):
        if "tensorhold::torch" in lines.text:
            need_torch()
        project = configure(lines.text)
        run(CMAKE, "--build", project, "--target", target_of(block))
        return project / target_of(block)

    return build


@pytest.mark.parametrize("lines", blocks("cmake"), ids=str)
def test_cmake_lines_build_an_example(lines, build):
    build(next(each for each in blocks("cpp") if lines_for(each) is lines), lines)


@pytest.mark.parametrize("block", [each for each in blocks("cpp") if not is_for_nvcc(each)], ids=str)
def test_an_example_runs(block, build, folder):
    program = build(block, lines_for(block))
    if ON_STAND_IN and "at::Tensor" in block.text:
        pytest.skip("compiled and linked, but PyTorch's kernels do not run on the stand-in driver")
    run(program, folder=folder)


@pytest.mark.parametrize("block", list(filter(is_for_nvcc, blocks("cpp"))), ids=str)
def test_an_example_with_kernels_compiles(block, prefix, folder):
    headers = [prefix / "include"]
    if "interop/mpi.h" in block.text:
        mpi = CACHE.get("MPI_CXX_HEADER_DIR", "")
        if not Path(mpi, "mpi.h").exists():
            pytest.skip("needs MPI's headers")
        headers.append(mpi)
    (folder / "example.cu").write_text(source_of(block))
    compiler = [CACHE["CUDAToolkit_NVCC_EXECUTABLE"], "-std=c++20", "-ccbin", CACHE["CMAKE_CXX_COMPILER"]]
    # The front end checks host and device code alike, in a fraction of a whole compilation's time.
    run(*compiler, "--ptx", "--fdevice-syntax-only", *(f"-I{each}" for each in headers), "example.cu", folder=folder)


@pytest.mark.parametrize("block", blocks("c"), ids=str)
def test_an_example_in_c_runs(block, prefix, folder):
    (folder / "example.c").write_text(block.text)
    library = next(prefix.rglob("libtensorhold.so"))
    headers = [f"-I{prefix / 'include'}", f"-isystem{BUILD / 'dlpack'}"]
    flags = ["-std=c99", "-Wall", "-Werror", "-pedantic-errors", f"-Wl,-rpath,{library.parent}"]
    run("cc", *flags, *headers, "example.c", library, "-o", "example", folder=folder)
    run(folder / "example", folder=folder)


@pytest.mark.parametrize("block", blocks("text"), ids=str)
def test_shown_output_is_what_a_program_prints(block, build):
    assert block.place in CONTEXTS["text"], "contexts/text.in has no program that prints it"
    if not ON_STAND_IN and "The device has" in block.text:
        pytest.skip("it gives the size of the stand-in driver's device")
    printed = run(build(block, lines_for(block)))
    assert [line.rstrip() for line in printed.splitlines()] == block.text.splitlines()
