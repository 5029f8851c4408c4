# The CMake toolchain of `make wheel`: conda-forge's GCC for glibc 2.28, as scripts/provide.sh installs it.

get_filename_component(manylinux ${CMAKE_CURRENT_LIST_DIR}/../../.tools/manylinux REALPATH)
set(CMAKE_CXX_COMPILER ${manylinux}/toolchain/bin/x86_64-conda-linux-gnu-g++)
# This release of GCC prints pages of false warnings about fmt and std::optional. The other builds check the warnings.
set(CMAKE_CXX_FLAGS_INIT -w)

# The system's libraries and headers are for a later glibc.
set(CMAKE_PREFIX_PATH ${manylinux}/toolchain)
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)

# The library, the extension, the command, the shim and PyTorch throw exceptions to each other, so all must share the
# system's libstdc++, which holds each thread's exceptions. But manylinux_2_28 promises only that of GCC 8. So, as with
# Red Hat's toolsets, -lstdc++ means GCC 8's shared library and then, for what that lacks, a private copy from the
# compiler's static one. That is std::filesystem and a few helpers, which have no state to share.
set(runtime ${CMAKE_BINARY_DIR}/runtime)
file(WRITE ${runtime}/libstdc++.so
    "INPUT(\"${runtime}/terminate.o\" \"${manylinux}/baseline/lib/libstdc++.so.6\" -l:libstdc++.a)\n")
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -O2 -fPIC -c ${CMAKE_CURRENT_LIST_DIR}/terminate.cpp -o ${runtime}/terminate.o
    COMMAND_ERROR_IS_FATAL ANY)

# No folder of this machine may be on a wheel's search path. conda-forge's specs would add the toolchain's, so they are
# replaced with GCC's own.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -dumpspecs OUTPUT_FILE ${runtime}/specs COMMAND_ERROR_IS_FATAL ANY)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT "-specs=\"${runtime}/specs\" -L\"${runtime}\" -pthread \
-Wl,--exclude-libs,libstdc++.a -Wl,--gc-sections -Wl,-rpath-link,\"${manylinux}/toolchain/lib\"")
endforeach()
