"""The build backend: scikit-build-core, with NVIDIA's compiler wheels where the machine has no CUDA 13 toolkit."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

Settings = dict[str, str | list[str]] | None

_REPOSITORY = Path(__file__).parents[2]
_base = import_module("scikit_build_core.build")


def _is_cuda_13(folder: Path) -> bool:
    try:
        return b"release 13." in subprocess.run([folder / "nvcc", "--version"], capture_output=True, check=False).stdout
    except OSError:
        return False


def _needs_wheels(settings: Settings) -> bool:
    """Looks where cmake/CudaToolkit.cmake does. CMake itself may not be installed yet."""
    if os.environ.get("TENSORHOLD_CUDA_WHEELS") == "1":
        return True
    options = f"{settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    if "CUDAToolkit_ROOT" in os.environ or "CUDAToolkit_ROOT" in options:
        return False
    roots = [Path(os.environ[name]) for name in ("CUDA_PATH", "CUDA_HOME") if name in os.environ]
    roots += [Path("/usr/local/cuda"), *Path("/usr/local").glob("cuda-13*"), Path("/opt/cuda")]
    folders = [*map(Path, os.get_exec_path()), *(root / "bin" for root in roots), _REPOSITORY / ".tools/cuda/bin"]
    return not any(map(_is_cuda_13, folders))


def _toolkit_requirements(settings: Settings) -> list[str]:
    return (_REPOSITORY / "scripts/cuda-wheels.txt").read_text().split() if _needs_wheels(settings) else []


def _with_toolkit(settings: Settings) -> Settings:
    if not _needs_wheels(settings):
        return settings
    for root in (Path(folder, "nvidia/cu13") for folder in sys.path):
        if (root / "bin/nvcc").exists():
            return {
                **(settings or {}),
                "cmake.define.CUDAToolkit_ROOT": str(root),
                # CMake would look for libcudart.so, a link that a wheel cannot hold.
                "cmake.define.CUDA_CUDART": str(root / "lib/libcudart.so.13"),
            }
    raise SystemExit(
        "Tensorhold needs CUDA Toolkit 13 to build. Set CUDAToolkit_ROOT to its folder, allow build isolation, or "
        f"first run: pip install {' '.join(_toolkit_requirements(settings))}"
    )


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*_base.get_requires_for_build_wheel(config_settings), *_toolkit_requirements(config_settings)]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [*_base.get_requires_for_build_editable(config_settings), *_toolkit_requirements(config_settings)]


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> Any:
    return _base.build_wheel(wheel_directory, _with_toolkit(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> Any:
    return _base.build_editable(wheel_directory, _with_toolkit(config_settings), metadata_directory)


def __getattr__(name: str) -> Any:
    """The other hooks compile nothing, and are scikit-build-core's own."""
    return getattr(_base, name)
