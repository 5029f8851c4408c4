"""Runs the benchmarks of a finished build, writes a result file for each section, and judges it by bounds.py."""

import argparse
import copy
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from bounds import BOUNDS
from tooling.drawing import draw
from tooling.headlines import find_panels
from tooling.machine import describe_machine, find_versions
from tooling.results import OURS, Result
from tooling.sections import SECTIONS
from tooling.tables import write_result

ROOT = Path(__file__).resolve().parents[1]


def make_environment(build: Path) -> dict[str, str]:
    environment = dict(os.environ)

    def join(*folders: object) -> str:
        return os.pathsep.join(str(folder) for folder in folders if folder)

    environment["PYTHONPATH"] = join(build / "python", environment.get("PYTHONPATH"), ROOT / ".tools/peers")
    # The modules were linked to PyTorch's libraries on the machine that built them, which need not be this one.
    if (torch := importlib.util.find_spec("torch")) and torch.origin:
        environment["LD_LIBRARY_PATH"] = join(environment.get("LD_LIBRARY_PATH"), Path(torch.origin).with_name("lib"))
    # The PyTorch shim is compiled on first use, and does not look for the toolkit in these places.
    if (toolkit := Path(environment.get("CUDAToolkit_ROOT", ROOT / ".tools/cuda"))).is_dir():
        environment.setdefault("CUDA_HOME", str(toolkit))
    environment.setdefault("TENSORHOLD_CACHE_DIR", str(build / "benchmarks/cache"))
    return environment


def find_own_version(environment: dict[str, str]) -> str:
    command = [sys.executable, "-c", "import tensorhold; print(tensorhold.__version__)"]
    return subprocess.check_output(command, env=environment, text=True).strip()


def measure(command: list[str], environment: dict[str, str], result: Result, path: Path) -> list[str]:
    """Adds what the program prints to `result`, and returns its failures. A run that is cut short keeps its figures."""
    path.unlink(missing_ok=True)
    try:
        program = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    except OSError as error:
        return [f"its program does not start: {error}"]
    with program:
        assert program.stdout is not None
        for line in program.stdout:
            try:
                result.add(text := line.decode(errors="replace"))
            except ValueError:
                print(text, end="", file=sys.stderr)  # Some library's chatter.
            if result.tables:
                result.write(path)
    if program.returncode:
        return [f"its program ended with status {program.returncode}"]
    return [] if result.tables else ["its program gave no figure"]


def run_section(
    name: str, machine: Result, environment: dict[str, str], options: argparse.Namespace
) -> tuple[Result, list[str]]:
    """Prints the section's tables and verdicts. Returns its result, and what it failed or missed."""
    section, result = SECTIONS[name], copy.deepcopy(machine)
    result.versions |= find_versions(section.packages, [*environment["PYTHONPATH"].split(os.pathsep), *sys.path])
    command = [word.replace("{build}", str(options.build)) for word in section.command]
    if command[0].endswith(".py"):
        command.insert(0, sys.executable)
    start = time.monotonic()
    problems = measure(command, environment, result, options.out / f"{name}.json")
    print(f"\n## {name}, in {time.monotonic() - start:.0f} s\n\n{write_result(result)}\n")
    for verdict in (verdict for bound in BOUNDS[name] for verdict in bound.judge(result)):
        if verdict.is_met:
            print(f"met: {verdict.text}")
        else:
            problems.append(verdict.text)
    sys.stdout.flush()
    return result, [f"MISSED: {name}: {problem}" for problem in problems]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build/bench", help="the build folder, or a copy of it")
    parser.add_argument("--out", type=Path, help="the folder for the result files (default: results, in the build)")
    parser.add_argument("--chart", type=Path, help="an SVG in which to draw this run's headline figures")
    usual = [name for name, section in SECTIONS.items() if section.runs_by_default]
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=usual, metavar="NAME", help="of: %(choices)s")
    options = parser.parse_args()
    options.build = options.build.resolve()
    options.out = options.out or options.build / "results"
    if not (options.build / "python/tensorhold").is_dir():
        parser.error(f"{options.build} has no python/tensorhold: give a build of the preset bench")

    options.out.mkdir(parents=True, exist_ok=True)
    environment = make_environment(options.build)
    machine = describe_machine()
    machine.versions[OURS] = find_own_version(environment)
    results, problems = {}, []
    for name in options.only:
        results[name], missed = run_section(name, machine, environment, options)
        problems += missed
    if options.chart:
        options.chart.write_text(draw(find_panels(results)), encoding="utf-8")
    print("", *problems or ["Every bound is met."], f"The results are in {options.out}", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
