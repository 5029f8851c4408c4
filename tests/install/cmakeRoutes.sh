# shellcheck shell=bash disable=SC2154 # routes.sh sets the folders' names
# Sourced by routes.sh: the ways to use Tensorhold from CMake. Each starts in an empty folder.

# configure SOURCE BUILD [OPTION...]: unity builds save time, and a copy of the sources has no .tools/ of its own.
configure() {
    local toolkit=()
    [[ ! -d $tools/cuda ]] || toolkit=(-DCUDAToolkit_ROOT="$tools/cuda")
    logged cmake -S "$1" -B "$2" "${toolkit[@]}" "${@:3}"
}

# Builds the README's example as a project of its own, in ./build.
build_example() {
    cp -r "$here/readme" project
    readme_example cpp >project/example.cpp
    configure project build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
    logged cmake --build build
    ! grep '"command":.*/example\.dir/' build/compile_commands.json | grep -E ' -[WfOD]' ||
        fail "Tensorhold's flags reach the project that uses it"
}

route_find_package() {
    configure "$checkout" tensorhold -DCMAKE_BUILD_TYPE=None
    logged cmake --build tensorhold --target tensorhold_cli
    logged cmake --install tensorhold --prefix prefix
    rm -rf "$checkout" tensorhold
    build_example -DCMAKE_PREFIX_PATH="$PWD/prefix"
    run_on_stand_in build/example
}

route_FetchContent() {
    build_example -DREPOSITORY="file://$checkout"
    ! grep -E '^(CMAKE_BUILD_TYPE:.*=.|CMAKE_INSTALL_LIBDIR|CMAKE_CUDA_COMPILER|CLI11_|MPI_|Python_)' \
        build/CMakeCache.txt || fail "Tensorhold changes the enclosing project's settings, or looks for too much"
    expect_same "the list of what was compiled" src \
        "$(find build/_deps/tensorhold-build -name '*.o' -printf '%P\n' | cut -d / -f 1 | sort -u)"
    logged cmake --install build --prefix prefix
    expect_same "the project's prefix" $'bin/example\nlib/libtensorhold.so' \
        "$(find prefix -type f -printf '%P\n' | sed 's/\.so\..*/.so/')"
    rm -rf "$checkout" build
    run_on_stand_in prefix/bin/example
}
