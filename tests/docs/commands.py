"""Runs the manual's commands. Of those that build, install or measure, it checks the targets, files and flags."""

import glob
import itertools
import re
import shlex
import sys

from manual import ROOT
from support import BUILD, CACHE, WITH_RUNTIME, need_torch, run

COMMAND = BUILD / "bin/tensorhold"


def text_of(*patterns):
    return "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))


def expect_flags(words, text):
    for flag in (word.partition("=")[0] for word in words if word.startswith("-")):
        assert re.search(rf"(?<![\w-]){re.escape(flag)}(?![\w-])", text), f"there is no flag {flag}"


def check_make(words, *_):
    targets = re.findall(r"^make (\S+)", run("make", "--no-print-directory", "help", folder=ROOT), re.MULTILINE)
    for word in words[1:]:
        name, is_setting, _ = word.partition("=")
        assert f"$({name})" in text_of("Makefile") if is_setting else name in targets, f"the Makefile has no {name}"


def check_cmake(words, *_):
    cmake = CACHE["CMAKE_COMMAND"]
    for word in words:
        if word.startswith("-D"):
            assert word[2:].partition("=")[0] in CACHE, f"there is no option {word}"
    # These modes have flags of their own, which they list if given no folder.
    usage = run("bash", "-c", '"$@" 2>&1; "$1" --help', "-", cmake, words[1] if words[1][:2] == "--" else "--help")
    expect_flags([word for word in words if not word.startswith("-D")], usage)
    if "-S" in words:
        assert (ROOT / words[words.index("-S") + 1] / "CMakeLists.txt").exists()


def check_pip(words, *_):
    """Runs no pip, which the tests' Python may lack. make test-install runs it."""
    assert words[1] == "install"
    for word in words[2:]:
        if word.partition("==")[0] in ("torch", "transformers", "accelerate", "vllm"):
            continue
        if word.endswith(".whl"):
            assert f"into {word.partition('/')[0]}/" in (ROOT / "Makefile").read_text(), "no wheel is built there"
            continue
        path, _, extra = word.removesuffix("]").partition("[")
        project = ROOT / path / "pyproject.toml"
        assert project.exists(), f"{path} is no project here"
        assert not extra or f"\n{extra} = [" in project.read_text(), f"there is no extra {extra}"


def check_tensorhold(words, folder, variables):
    arguments = [each for word in words[1:] for each in sorted(glob.glob(word, root_dir=folder)) or [word]]
    run(COMMAND, *arguments, folder=folder, variables=variables)


def check_python(words, folder, variables):
    if words[1] == "-m":
        need_torch()
        run(sys.executable, *words[1:], folder=folder, variables=variables | WITH_RUNTIME)
    else:
        # The script rejects a bad value before it comes to this flag. A folder need not exist here.
        expect_flags(words, run(sys.executable, *words[1:], "--help", folder=ROOT))


def check_torchrun(words, *_):
    """Its own parser, since the ranks would each import PyTorch."""
    need_torch()
    parse = """if True:
        import importlib.util, sys
        from torch.distributed.run import parse_args
        options = parse_args(sys.argv[1:])
        assert options.module and importlib.util.find_spec(options.training_script + ".__main__")"""
    run(sys.executable, "-c", parse, *words[1:])


def check_vllm(words, *_):
    """vLLM has no place among the tests' packages, so each flag must be an option that the plugin's GPU test passes."""
    options = text_of("tests/models/vllm_turns.py")
    for flag in (word for word in words if word.startswith("--")):
        assert flag[2:].replace("-", "_") in options, f"no test passes {flag}"


def check_test_program(words, _folder, variables):
    def in_build(text):
        return text.replace("build/test", str(BUILD))

    settings = {"TENSORHOLD_TEST_DRIVER": "standin"} | {name: in_build(value) for name, value in variables.items()}
    output = run(*map(in_build, words), variables=settings)
    assert re.search(r"PASSED +\] [1-9]", output), "no test ran"


def check_fuzzer(words, _folder, variables):
    script = text_of("scripts/fuzz.sh")
    assert all(part in script for part in words[0].rsplit("/", 1))
    assert f'"{variables["TENSORHOLD_FUZZ_PARSER"]}"' in text_of("tests/fuzz/*.cpp")


def check_benchmark(words, *_):
    """The tests' preset does not build these, so each flag and choice must be a string in the sources."""
    name = words[0].rpartition("/")[2]
    assert f"add_executable({name} " in text_of("benchmarks/CMakeLists.txt")
    sources = text_of(*(f"benchmarks/{name.removesuffix('Benchmark')}/*.{suffix}" for suffix in ("cpp", "h")))
    for flag, value in itertools.pairwise(words):
        for each in [flag, *value.split(",")] if flag.startswith("-") else []:
            assert f'"{each}"' in sources, f"{name} does not know {each}"


CHECKS = {
    "make": check_make,
    "cmake": check_cmake,
    "pip": check_pip,
    "tensorhold": check_tensorhold,
    "python3?": check_python,
    "torchrun": check_torchrun,
    "vllm": check_vllm,
    r"build/test/bin/\w+Tests": check_test_program,
    "build/fuzz/fuzzer": check_fuzzer,
    r"build/bench/benchmarks/\w+": check_benchmark,
}


def commands_of(text):
    for line in text.replace("\\\n", " ").splitlines():
        for is_joint, words in itertools.groupby(shlex.split(line, comments=True), lambda word: word == "&&"):
            if not is_joint:
                yield list(words)


def follow(block, folder, checks=CHECKS):
    """Gives each command of a block to the first check whose pattern it matches."""
    for words in commands_of(block.text):
        assert not {"|", "||", ";", ">"} & set(words), f"only && can join commands here: {words}"
        variables = {}
        while re.match(r"\w+=", words[0]):
            variables.update([words.pop(0).split("=", 1)])
        check = next((check for pattern, check in checks.items() if re.fullmatch(pattern, words[0])), None)
        assert check, f"nothing checks the command {words[0]}"
        check(words, folder, variables)
