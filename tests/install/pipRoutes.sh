# shellcheck shell=bash disable=SC2154 # routes.sh sets the folders' names
# Sourced by routes.sh: the ways to install with pip. Each starts in an empty folder.

# Only the wheel is optimised as a user's is. The other routes differ from it in how the sources arrive.
quick_build=(--config-settings cmake.build-type=None)

# Runs pip or build. They lie outside the virtual environment, which so needs no ensurepip.
package_tool() {
    logged env PYTHONPATH="$packaging" python3 -m "$@"
}

# Installs into ./venv, which starts with no package at all.
pip_install() {
    [[ -d venv ]] || logged python3 -m venv --without-pip venv
    logged python3 "$packaging/pip" --python venv/bin/python install --verbose "$@"
}

check_package() {
    # The README's Python examples need PyTorch or vLLM, which this environment lacks.
    cat >example.py <<'END'
import tensorhold as th

cache = th.zeros((32, 1024, 128), "bfloat16", "gpu")
print(cache[:, :16].to("cpu", "float32"), th.stats()["gpu_live_bytes"])
END
    run_on_stand_in venv/bin/python example.py
    expect_output peak_reserved_bytes run_on_stand_in \
        venv/bin/tensorhold replay --json "$repository/traces/llm-generate.csv.gz"
}

# Leaves what a used checkout holds, and no distribution should.
litter_checkout() {
    mkdir -p "$checkout"/{build,dist,.tools,venv,python/tensorhold/__pycache__}
    touch "$checkout"/{build/a.o,dist/a.whl,.tools/a,venv/pyvenv.cfg,run.csv,include/tensorhold/a.h~} \
        "$checkout"/python/tensorhold/{__pycache__/a.pyc,.a.py.swp}
}

# expect_wheel_contents WHEEL [FURTHER_FILE...]
expect_wheel_contents() {
    local tracked found
    tracked=$(git -C "$checkout" ls-files python/tensorhold{,_vllm} include | sed 's|^python/||; s|^include/|tensorhold/&|')
    found=$(python3 -m zipfile --list "$1" | awk 'NR > 1 && $1 !~ /\/$/ { print $1 }' |
        sed -E 's/^tensorhold-[0-9.]+\.//; s/_core\..*\.so/_core.so/; s/\.so\.[0-9.]+$/.so/')
    expect_same "the wheel" "$tracked
$(printf '%s\n' tensorhold/{_core.so,libtensorhold.so,bin/tensorhold} data/scripts/tensorhold \
        dist-info/{METADATA,RECORD,WHEEL,entry_points.txt,licenses/LICENSE} "${@:2}")" "$found"
}

# Adds the extra `torch` to ./venv, but lends it this machine's PyTorch, and has the shim compiled from the package.
check_torch() {
    local extra site
    extra=$(venv/bin/python -c 'from importlib.metadata import requires; print(*requires("tensorhold"), sep="\n")')
    sed -n '/^torch\b/d; s/; extra == .torch.$//p' <<<"$extra" >extra.txt
    pip_install --requirement extra.txt
    site=$(echo venv/lib/python*/site-packages)
    PYTHONPATH=$with_torch python3 -c 'import importlib.util as u; print(u.find_spec("torch").origin)' |
        sed 's|/torch/__init__.py$||' >"$site/torch.pth"
    run_on_stand_in env TENSORHOLD_CACHE_DIR=cache LD_PRELOAD="$build/lib/libtensorhold_standin_runtime.so" \
        venv/bin/python "$here/with_torch.py"
}

# Built with NVIDIA's wheels, as on a machine with no toolkit.
route_wheel() {
    litter_checkout
    TENSORHOLD_CUDA_WHEELS=1 package_tool build --wheel --outdir dist "$checkout"
    expect_output /nvidia/cu13/ grep 'Found CUDAToolkit' "$log"
    expect_wheel_contents dist/*.whl
    rm -rf "$checkout"
    pip_install dist/*.whl
    check_package
    check_torch
}

# Runs Python and the command on glibc 2.28 and GCC 8's C++ runtime. The stand-in driver is too new for those.
check_on_oldest_system() {
    local libraries=$manylinux/toolchain/x86_64-conda-linux-gnu/sysroot/lib64
    local oldest=(env CUDA_VISIBLE_DEVICES= "$libraries/ld-linux-x86-64.so.2" --inhibit-cache
        --library-path "$libraries:$manylinux/baseline/lib:$manylinux/toolchain/lib"
        --preload "$manylinux/baseline/lib/libstdc++.so.6 $manylinux/baseline/lib/libgcc_s.so.1")
    logged "${oldest[@]}" "$PWD/venv/bin/python" "$here/on_oldest_system.py"
    expect_output weights "${oldest[@]}" venv/lib/python*/site-packages/tensorhold/bin/tensorhold inspect saved.safetensors
}

# The wheels that `make wheel` has left in dist/, each on the Python that it was built with. It builds nothing, and is
# not among the routes that run by default.
route_dist() {
    local wheel tag
    compgen -G "$repository/dist/*manylinux*.whl" >/dev/null || fail "dist/ has no wheel: run make wheel"
    for wheel in "$repository"/dist/*manylinux*.whl; do
        echo "${wheel##*/}"
        expect_wheel_contents "$wheel" dist-info/licenses/THIRD_PARTY
        tag=$(cut -d - -f 3 <<<"${wheel##*/}")
        rm -rf venv
        logged "$manylinux/$tag/bin/python" -m venv --without-pip venv
        pip_install "$wheel"
        check_package
        check_on_oldest_system
        # .tools/torch suits only python3's version. It stays in ./venv for the tests below.
        [[ $tag != "$(python3 -c 'import sys; print("cp3", sys.version_info.minor, sep="")')" ]] || check_torch
        pip_install pytest numpy safetensors greenlet
        # With this PATH there is no compiler.
        run_on_stand_in env PATH="$PWD/venv/bin" TENSORHOLD_TEST_DRIVER=standin \
            venv/bin/python -m pytest -q "$repository/tests/python" | tail -n 1
    done
}

route_sdist() {
    litter_checkout
    package_tool build --sdist --outdir dist "$checkout"
    expect_same "the source distribution" "PKG-INFO
$(git -C "$checkout" ls-files cli cmake compat docs examples include python src scripts/wheel scripts/cuda-wheels.txt \
        CMakeLists.txt LICENSE README.md pyproject.toml)" "$(tar --list --file dist/*.tar.gz | cut -d / -f 2-)"
    rm -rf "$checkout"
    pip_install --no-cache-dir "${quick_build[@]}" dist/*.tar.gz
    check_package
}

route_git() {
    pip_install --no-cache-dir "${quick_build[@]}" "git+file://$checkout"
    if [[ $(nvcc --version 2>&1) == *'release 13.'* ]]; then
        ! grep nvidia-cuda-nvcc "$log" || fail "NVIDIA's compiler was downloaded, though this machine has a toolkit"
    fi
    rm -rf "$checkout"
    check_package
}

# The Python files stay in the checkout, apart from all that is built.
route_editable() {
    pip_install "${quick_build[@]}" --editable "$checkout"
    check_torch
    check_package
}
