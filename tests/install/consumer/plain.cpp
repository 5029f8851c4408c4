#include <tensorhold/runtime/bufferManager.h>

#include <cuda/version>

#include <iostream>

#if defined(WITHOUT_COMPAT) && __has_include(<tensorrt_llm/runtime/iTensor.h>)
#error "tensorhold::tensorhold must not put TensorRT-LLM's paths in reach"
#endif

int main()
{
    using namespace tensorhold;
    ITensor::SharedPtr const tensor = BufferManager::cpu(ITensor::makeShape({4, 3}), DataType::kFLOAT);
    std::cout << ITensor::slice(tensor, 1, 2)->getSizeInBytes() << " bytes\n";
}
