# Shared by the build and the installed package.

# Defines tensorhold::torch, or else sets TENSORHOLD_TORCH_PROBLEM to the reason. Pass GLOBAL for a target that
# enclosing projects see. PyTorch's own CMake package is not used, since it enables CUDA and looks for a GPU.
function(tensorhold_add_torch_target)
    if(TARGET tensorhold::torch)
        return()
    endif()
    set(TENSORHOLD_TORCH_ROOT "" CACHE PATH "The folder of the Python package torch. If empty, python3 is asked.")
    set(root "${TENSORHOLD_TORCH_ROOT}")
    if(NOT root)
        execute_process(
            COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
            OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    endif()
    set(advice "Run 'pip install torch', or set TENSORHOLD_TORCH_ROOT to the folder of that package.")
    if(NOT root)
        set(TENSORHOLD_TORCH_PROBLEM "python3 has no PyTorch. ${advice}" PARENT_SCOPE)
        return()
    elseif(NOT EXISTS "${root}/lib/libc10_cuda.so" OR NOT EXISTS "${root}/include/ATen")
        set(TENSORHOLD_TORCH_PROBLEM "${root} holds no build of PyTorch for CUDA. ${advice}" PARENT_SCOPE)
        return()
    endif()

    add_library(tensorhold::torch INTERFACE IMPORTED ${ARGN})
    set_target_properties(tensorhold::torch PROPERTIES TORCH_ROOT "${root}")
    target_include_directories(tensorhold::torch INTERFACE "${root}/include" "${root}/include/torch/csrc/api/include")
    # Nothing names a symbol of libtorch, but it loads the CUDA operators, which register themselves.
    target_link_options(tensorhold::torch INTERFACE
        "LINKER:--push-state,--no-as-needed,${root}/lib/libtorch.so,--pop-state")
    target_link_libraries(tensorhold::torch INTERFACE tensorhold::tensorhold
        "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10_cuda.so" "${root}/lib/libc10.so" CUDA::cudart_static)
endfunction()
