#include <tensorrt_llm/runtime/bufferManager.h>

#include <iostream>

int main()
{
    using namespace tensorrt_llm::runtime;
    int version = 0;
    if (cudaRuntimeGetVersion(&version) != cudaSuccess)
    {
        return 1;
    }
    auto const tensor = BufferManager::cpu(ITensor::makeShape({4, 3}), nvinfer1::DataType::kHALF);
    std::cout << tensor->getSizeInBytes() << " bytes, CUDA " << version / 1000 << '\n';
}
