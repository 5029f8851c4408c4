find_package(CUDAToolkit 13 REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(ZLIB REQUIRED)

# The toolkit's headers without any of its libraries.
add_library(tensorhold_cuda_headers INTERFACE)
list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
target_include_directories(tensorhold_cuda_headers SYSTEM INTERFACE ${cuda_include} ${cuda_include}/cccl)
