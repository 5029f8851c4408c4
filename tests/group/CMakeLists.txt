# Each test forks its ranks, so these programs have a `main` that leaves the driver alone.
add_library(tensorhold_test_world OBJECT world.cpp main.cpp)
target_link_libraries(tensorhold_test_world PUBLIC tensorhold_test_support tensorhold)
target_precompile_headers(tensorhold_test_world REUSE_FROM tensorhold_test_support)

file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
tensorhold_add_test(groupTests SOURCES ${sources} LIBRARIES tensorhold_test_world)

# The sanitizers work with neither the CUDA runtime nor Open MPI.
if(TENSORHOLD_SANITIZE)
    return()
endif()

tensorhold_add_test(groupKernelTests GPU_ONLY
    SOURCES kernels/kernelTest.cu LIBRARIES tensorhold_test_world CUDA::cudart_static)
tensorhold_register_test(multimemForms HOST_ONLY
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/kernels/forms.sh ${CUDAToolkit_NVCC_EXECUTABLE} ${CMAKE_CXX_COMPILER})

if(NOT MPI_CXX_FOUND OR NOT MPIEXEC_EXECUTABLE)
    add_test(NAME mpi.host COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs libopenmpi-dev and openmpi-bin")
    set_tests_properties(mpi.host PROPERTIES LABELS host SKIP_REGULAR_EXPRESSION Skipped)
    return()
endif()
add_executable(mpiProbe mpi/probe.cpp)
target_link_libraries(mpiProbe PRIVATE tensorhold MPI::MPI_CXX)
set(run_mpi bash ${CMAKE_CURRENT_SOURCE_DIR}/mpi/run.sh ${MPIEXEC_EXECUTABLE} $<TARGET_FILE_DIR:mpiProbe>)
tensorhold_register_test(mpi HOST_ONLY COMMAND ${run_mpi})
tensorhold_register_test(mpi COMMAND ${run_mpi})
