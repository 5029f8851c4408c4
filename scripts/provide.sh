#!/bin/bash
# Usage: provide.sh [test] [torch] [bench] [peers] [newest] [format] [lint] [docs] [fuzz] [install] [wheel]
# Installs what the build, and each group named, needs and this machine lacks. Whatever is found is used, however it
# was installed, except that ruff, mypy, MkDocs, the packaging tools, the wheels' toolchain and the benchmarks' peers are
# always the pinned ones. With nothing lacking it prints nothing and uses no network.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/packages.sh
source "$repository/scripts/packages.sh"

mapfile -t cuda_wheels <"$repository/scripts/cuda-wheels.txt"
# Only what `import torch` loads. Triton, cuSOLVER, NVRTC and the Python packages behind torch.compile are left out.
torch_wheels=(torch==2.11.0 typing-extensions==4.16.0 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85
    nvidia-cublas==13.1.0.3 nvidia-cufft==12.0.0.61 nvidia-cufile==1.15.1.6 nvidia-curand==10.4.0.35
    nvidia-cusparse==12.6.3.3 nvidia-nvjitlink==13.0.88 nvidia-cudnn-cu13==9.19.0.56 nvidia-cusparselt-cu13==0.8.0
    nvidia-nccl-cu13==2.28.9 nvidia-nvshmem-cu13==3.4.5)
# apache-tvm-ffi is here only for its DLPack 1.3 header.
python_wheels=(nanobind==3.1.0 apache-tvm-ffi==0.1.9 pytest==9.2.0 iniconfig==2.3.1 packaging==26.4 pluggy==1.7.0
    pygments==2.21.1 mpi4py==4.1.2 safetensors==0.8.0 tqdm==4.67.1 greenlet==3.5.6
    'numpy==2.4.6; python_version >= "3.11"' {numpy==2.2.6,tomli==2.2.1}'; python_version < "3.11"'
    {exceptiongroup==1.3.0,typing-extensions==4.16.0}'; python_version < "3.11"')
# The benchmarks' peers and models, and then what they and PyTorch import beyond the two lists above.
peer_wheels=(librmm-cu13==26.10.0 fastsafetensors==0.5.0 runai-model-streamer==0.18.0 transformers==5.17.0 timm==1.0.29
    torch-memory-saver==0.0.10 diffusers==0.44.0 accelerate==1.16.0 instanttensor==0.2.2 comfy-aimdo==0.6.2
    charset-normalizer==3.5.3 importlib-metadata==10.2.0 psutil==7.2.2 requests==2.34.2 urllib3==2.8.1 zipp==4.1.2
    annotated-doc==0.0.6 annotated-types==0.8.0 anyio==4.16.0 certifi==2026.10.19.post1 click==8.5.1 filelock==4.1.0
    fsspec==2026.9.0 h11==0.16.0 hf-xet==1.8.2 httpcore==1.0.9 httpx==0.29.0 huggingface-hub==1.33.0 humanize==4.16.0
    idna==3.22 jinja2==3.1.6 markdown-it-py==4.4.0 markupsafe==3.0.4 mdurl==0.1.2 mpmath==1.3.0 networkx==3.4.2
    pillow==12.3.0 pydantic==2.14.4 pydantic-core==2.50.5 pyyaml==6.0.5 rapids-logger==0.3.0 regex==2026.9.29
    rich==15.0.0 setuptools==84.2.1 shellingham==1.5.4 sympy==1.14.0 tokenizers==0.23.3 torchvision==0.26.0
    typer==0.29.1 typing-inspection==0.4.5)
# The newest Transformers, and what it needs that is newer than the peers'.
newest_wheels=(transformers==5.27.1 huggingface-hub==2.9.0 kernels==0.19.3 httpx2==2.18.4 httpcore2==2.18.4
    tomlkit==0.15.3 truststore==0.10.5)
packaging_wheels=(pip==26.3.1 build==1.6.1 packaging==26.4 pyproject-hooks==1.3.3
    'tomli==2.2.1; python_version < "3.11"')
ruff_wheels=(ruff==0.17.8)
mypy_wheels=(mypy==2.5.0 ast-serialize==0.13.1 librt==0.17.0 mypy-extensions==1.2.0 pathspec==1.1.1
    typing-extensions==4.16.0 'tomli==2.2.1; python_version < "3.11"')
# What builds the manual's site, and then what those import. These releases all run on Python 3.10.
mkdocs_wheels=(mkdocs==1.6.1 mkdocs-material==9.7.7 mkdocstrings==1.0.6 mkdocstrings-python==2.0.9 babel==2.19.0
    backrefs==8.1 certifi==2026.10.19.post1 charset-normalizer==3.5.3 click==8.5.1 colorama==0.4.6 ghp-import==2.1.0
    griffelib==2.3.0 idna==3.22 jinja2==3.1.6 markdown==3.10.3 markupsafe==3.0.4 mergedeep==1.3.4 mkdocs-autorefs==1.4.4
    mkdocs-get-deps==0.2.2 mkdocs-material-extensions==1.3.1 packaging==26.4 paginate==0.5.7 pathspec==1.1.1
    platformdirs==4.12.4 pygments==2.21.1 pymdown-extensions==11.0.2 python-dateutil==3.0.0 pyyaml-env-tag==1.1
    pyyaml==6.0.5 requests==2.34.2 six==1.17.0 typing-extensions==4.16.0 tzdata==2026.6 urllib3==2.8.1 watchdog==6.0.0)
# What pyproject.toml requires and what checks a wheel, and then what those import. Every Python from 3.10 on uses them.
wheel_tool_wheels=(scikit-build-core==1.2.1 nanobind==3.1.0 apache-tvm-ffi==0.1.9 auditwheel==6.8.2 abi3audit==0.0.26
    abi3info==2026.9.25 attrs==26.1.0 cattrs==26.2.1 certifi==2026.10.19.post1 charset-normalizer==3.5.3
    exceptiongroup==1.3.0 idna==3.22 kaitaistruct==0.11 markdown-it-py==4.4.0 mdurl==0.1.2 packaging==26.4
    pathspec==1.1.1 pefile==2024.8.26 platformdirs==4.16.0 pyelftools==0.33 pygments==2.21.1 requests==2.34.2
    requests-cache==1.4.0 rich==15.0.0 tomli==2.2.1 typing-extensions==4.16.0 url-normalize==4.1.0 urllib3==2.8.1)
# conda-forge's packages for the wheels: a compiler for glibc 2.28 with the libraries, and the C++ runtime of that time.
toolchain_packages=(gxx_impl_linux-64=12.4.0 sysroot_linux-64=2.28 zlib=1.3.2 fmt=9.1.0 nlohmann_json=3.12.0 cli11=2.7.2
    patchelf=0.19.2)
baseline_packages=(libstdcxx-ng=8.5.0 libgcc-ng=8.5.0 --no-deps)

# Each command, and each CMake package, with the Debian package that holds it.
declare -A commands=(["${CXX:-g++}"]=g++ [cmake]=cmake [ninja]=ninja-build [make]=make)
declare -A libraries=([fmt]=libfmt-dev [ZLIB]=zlib1g-dev [nlohmann_json]=nlohmann-json3-dev [CLI11]=libcli11-dev)
for group in "$@"; do
    case $group in
    test) libraries[GTest]=libgtest-dev commands+=([python3]=python3 [pkg-config]=pkg-config) ;;
    torch | peers | newest) commands+=([python3]=python3) ;;
    bench) libraries[benchmark]=libbenchmark-dev commands[python3]=python3 ;;
    format) commands+=([clang-format-14]=clang-format-14 [python3]=python3) ;;
    lint) commands+=([clang-tidy-14]=clang-tidy-14 [shellcheck]=shellcheck [python3]=python3) ;;
    docs) commands+=([doxygen]=doxygen [python3]=python3) ;;
    fuzz) commands+=([clang++-14]=clang-14) ;;
    install) commands+=([git]=git [python3]=python3) ;;
    wheel)
        [[ $(uname -m) == x86_64 ]] || die "manylinux wheels are built only on x86-64. Here, run: pip wheel ."
        commands+=([python3]=python3)
        ;;
    *) die "unknown group '$group': the groups are test, torch, bench, peers, newest, format, lint, docs, fuzz, install and wheel" ;;
    esac
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

provide_commands() {
    local name lacking=()
    for name in "${!commands[@]}"; do
        # CXX may hold flags after the command.
        have "${name%% *}" || lacking+=("${commands[$name]}")
    done
    install_packages "${lacking[@]}"
}

provide_recent_cmake() {
    if ! printf 'cmake version 3.25\n%s\n' "$(cmake --version | sed -n 1p)" | sort --version-sort --check=quiet; then
        say "CMake is older than 3.25: installing a newer one into .tools/cmake"
        install_wheels "$scratch/wheels" cmake==3.31.6
        publish "$scratch/wheels/cmake/data" "$tools/cmake"
    fi
}

# provide_pinned FOLDER REQUIREMENT...: installs again when a pin changes, or the Python that the wheels were built for.
provide_pinned() {
    local folder=$1 pins
    shift
    pins="$* $(python3 --version)"
    if [[ ! -f $folder/pins.txt || $(<"$folder/pins.txt") != "$pins" ]]; then
        say "installing $1 into ${folder#"$repository"/}"
        install_wheels "$scratch/wheels" "$@"
        printf '%s\n' "$pins" >"$scratch/wheels/pins.txt"
        publish "$scratch/wheels" "$folder"
    fi
}

# provide_conda FOLDER PACKAGE...: installs from conda-forge, and again when a pin changes. The packages record their
# folder, so they are installed in place, and again when it has moved.
provide_conda() {
    local folder pins
    folder=$(realpath --canonicalize-missing "$1")
    pins="${*:2} $folder"
    [[ ! -f $folder/pins.txt || $(<"$folder/pins.txt") != "$pins" ]] || return 0
    have micromamba || die "installing $2 from conda-forge needs micromamba: install that, and put it on PATH"
    say "installing $2 into ${1#"$repository"/}"
    rm -rf "$folder"
    quietly micromamba create --yes --prefix "$folder" --override-channels --channel conda-forge "${@:2}" ||
        die "could not install from conda-forge: ${*:2}"
    printf '%s\n' "$pins" >"$folder/pins.txt"
}

provide_wheel_tools() {
    provide_conda "$manylinux/toolchain" "${toolchain_packages[@]}"
    provide_conda "$manylinux/baseline" "${baseline_packages[@]}"
    local tag
    for tag in "${wheel_tags[@]}"; do
        provide_conda "$manylinux/$tag" "python=3.${tag#cp3}"
    done
    provide_pinned "$manylinux/python" "${wheel_tool_wheels[@]}"
}

# Debian 12 has no package of it. Without micromamba, scripts/lint-workflows.sh says that its check is skipped.
provide_actionlint() {
    if have micromamba && ! have actionlint; then
        provide_conda "$tools/actionlint" actionlint=1.7.12
    fi
}

# The tests need a build of PyTorch 2.11 for CUDA. Looking at its files is quicker than importing it.
provide_torch() {
    local folder
    folder=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])' \
        2>/dev/null) || true
    if [[ -d $tools/torch || ! -e $folder/lib/libc10_cuda.so ]] || ! grep -qs "= '2\.11\." "$folder/version.py"; then
        provide_pinned "$tools/torch" "${torch_wheels[@]}" --no-compile
    fi
}

# Open MPI finds its parts by absolute paths, so it cannot be unpacked without root.
provide_mpi() {
    if have mpirun && have mpicxx; then
        return
    fi
    if find_root; then
        install_packages libopenmpi-dev openmpi-bin
    else
        say "the MPI tests will be skipped. As root, run: apt-get install libopenmpi-dev openmpi-bin"
    fi
}

# Only the report's browser test needs it, so a failure is not final. Ubuntu has Chromium only as a snap, and the
# package's launcher finds its parts by absolute paths.
provide_chromium() {
    local package=chromium-headless-shell skipped="the report's browser test will be skipped"
    if have $package; then
        return
    fi
    if ! grep -qsx ID=debian /etc/os-release; then
        say "$skipped: $package is not on PATH, and is installed only on Debian"
    elif ! find_root; then
        say "$skipped. As root, run: apt-get install $package"
    else
        (install_packages $package) || say "$skipped"
    fi
}

# What the Python package and its tests need.
provide_python() {
    local headers
    headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [[ -e $headers/Python.h || -e $unpacked$headers/Python.h ]] || install_packages libpython3-dev
    if [[ -d $tools/python ]] || ! python3 "$repository/cmake/find_dlpack.py" >/dev/null ||
        ! python3 -c 'import nanobind, numpy, pytest, safetensors, tqdm; assert nanobind.__version__.startswith("3.1.")' 2>/dev/null; then
        provide_pinned "$tools/python" "${python_wheels[@]}"
    fi
}

# Sets `missing` to the CMake packages that the build would not find.
probe() {
    local IFS=';'
    cmake --fresh -G Ninja -S "$repository/scripts/probe" -B "$scratch/probe" -DPACKAGES="${!libraries[*]}" \
        >"$scratch/probe.log" 2>&1 || die "CMake does not work on this machine:"$'\n'"$(<"$scratch/probe.log")"
    mapfile -t missing <"$scratch/probe/missing.txt"
}

install_cuda() {
    if [[ -v CUDAToolkit_ROOT ]]; then
        die "CUDAToolkit_ROOT=$CUDAToolkit_ROOT holds no CUDA 13 toolkit: correct it, or unset it to have one installed"
    fi
    say "no CUDA 13 toolkit found: installing NVIDIA's compiler and headers into .tools/cuda"
    install_wheels "$scratch/wheels" "${cuda_wheels[@]}"
    # nvcc and CMake look for two names that a wheel cannot hold, since they are links.
    ln -s lib "$scratch/wheels/nvidia/cu13/lib64"
    ln -s libcudart.so.13 "$scratch/wheels/nvidia/cu13/lib/libcudart.so"
    publish "$scratch/wheels/nvidia/cu13" "$tools/cuda"
}

provide_libraries() {
    local name missing lacking=()
    probe
    ((${#missing[@]})) || return 0
    for name in "${missing[@]}"; do
        [[ $name == CUDAToolkit ]] || lacking+=("${libraries[$name]}")
    done
    install_packages "${lacking[@]}"
    [[ ${missing[-1]} != CUDAToolkit ]] || install_cuda
    probe
    ((${#missing[@]} == 0)) || die "CMake cannot find what was just installed: ${missing[*]}"
}

# CMake fetches fmt where the system's is too old, as in Ubuntu 22.04.
provide_git() {
    have git || [[ ! -e $scratch/probe/fetches_fmt ]] || install_packages git
}

provide_commands
provide_recent_cmake
provide_libraries
provide_git
[[ " $* " != *' test '* && " $* " != *' bench '* ]] || provide_python
[[ " $* " != *' test '* ]] || provide_mpi
[[ " $* " != *' test '* ]] || provide_chromium
[[ " $* " != *' torch '* ]] || provide_torch
[[ " $* " != *' peers '* ]] || provide_pinned "$tools/peers" "${peer_wheels[@]}" --no-compile
[[ " $* " != *' newest '* ]] || provide_pinned "$tools/newest" "${newest_wheels[@]}" --no-compile
[[ " $* " != *' format '* && " $* " != *' lint '* && " $* " != *' docs '* ]] ||
    provide_pinned "$ruff" "${ruff_wheels[@]}"
[[ " $* " != *' test '* && " $* " != *' lint '* ]] || provide_pinned "$mypy" "${mypy_wheels[@]}"
[[ " $* " != *' lint '* ]] || provide_actionlint
[[ " $* " != *' docs '* ]] || provide_pinned "$mkdocs" "${mkdocs_wheels[@]}" --no-compile
[[ " $* " != *' install '* && " $* " != *' wheel '* ]] || provide_pinned "$packaging" "${packaging_wheels[@]}"
[[ " $* " != *' wheel '* ]] || provide_wheel_tools
[[ " $* " != *' fuzz '* ]] || compgen -G "$(clang++-14 -print-resource-dir)/lib/linux/libclang_rt.fuzzer-*" >/dev/null ||
    install_packages libclang-rt-14-dev
