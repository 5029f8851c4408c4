# Builds the package into <build>/python/tensorhold, where PYTHONPATH=<build>/python finds it.

# scripts/provide.sh unpacks the headers here when it has no root. They include others from the folder above.
tensorhold_ask_python(headers -c "print(__import__('sysconfig').get_path('include'))")
set(unpacked ${PROJECT_SOURCE_DIR}/.tools/packages)
if(NOT EXISTS ${headers}/Python.h AND EXISTS ${unpacked}${headers}/Python.h)
    set(Python_INCLUDE_DIR ${unpacked}${headers})
    include_directories(SYSTEM ${unpacked}/usr/include)
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
    message(FATAL_ERROR "The Python package needs Python 3.10 or later with its headers: Debian's python3-dev.")
endif()
tensorhold_ask_python(nanobind_ROOT -m nanobind --cmake_dir)
find_package(nanobind 3.1 CONFIG QUIET)
if(NOT nanobind_FOUND)
    message(FATAL_ERROR "The Python package needs nanobind 3.1. Run `scripts/provide.sh test`, or configure with "
        "-DTENSORHOLD_BUILD_PYTHON=OFF.")
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# STABLE_ABI takes effect only where scikit-build-core is told to build such a wheel, and so asks for its component above.
nanobind_add_module(tensorhold_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tensorhold ${sources})
target_link_libraries(tensorhold_python PRIVATE tensorhold tensorhold_dlpack)
target_compile_definitions(tensorhold_python PRIVATE TENSORHOLD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorhold_python PROPERTIES
    OUTPUT_NAME _core
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/tensorhold)
# nanobind's own sources are not held to our warnings.
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets tensorhold_python)
foreach(target IN LISTS targets)
    target_compile_options(${target} PRIVATE -w)
endforeach()

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    tensorhold/*.py tensorhold/*.pyi tensorhold/py.typed tensorhold/*.h tensorhold/*.cpp tensorhold_vllm/*.py)
foreach(file IN LISTS files)
    configure_file(${file} ${file} COPYONLY)
endforeach()

# vLLM finds its plugin by the metadata that pip would write.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/tensorhold-${PROJECT_VERSION}.dist-info)
file(CONFIGURE OUTPUT ${metadata}/METADATA CONTENT "Metadata-Version: 2.1\nName: tensorhold\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT ${metadata}/entry_points.txt CONTENT "[vllm.general_plugins]\ntensorhold = tensorhold_vllm:register\n")

# The PyTorch shim is compiled on the user's machine, against the library's headers.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_BINARY_DIR}/tensorhold/include SYMBOLIC)
if(TARGET tensorhold::torch)
    # Never built: it gives clang-tidy the commands.
    file(GLOB sources CONFIGURE_DEPENDS tensorhold/torch/shim/*.cpp)
    add_library(tensorhold_torch_shim OBJECT EXCLUDE_FROM_ALL ${sources})
    target_link_libraries(tensorhold_torch_shim PRIVATE tensorhold::torch)
endif()
