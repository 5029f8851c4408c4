add_executable(quickstart quickstart/quickstart.cpp)
target_link_libraries(quickstart PRIVATE tensorhold::tensorhold)

if(MPI_CXX_FOUND)
    enable_language(CUDA)
    add_executable(all_reduce all_reduce/allReduce.cu)
    target_link_libraries(all_reduce PRIVATE tensorhold::tensorhold MPI::MPI_CXX)
    set_target_properties(all_reduce PROPERTIES CUDA_ARCHITECTURES "80-real;90" CUDA_STANDARD 20)
endif()
