#pragma once

#include "tensorhold/interop/tensorrt.h"

#include <vector>

namespace tensorhold::test
{

//! Answers as an ICudaEngine does. A -1 on axis 0 is the batch, of at most 8.
class FakeEngine
{
public:
    struct Tensor
    {
        std::string name;
        nvinfer1::TensorIOMode mode;
        nvinfer1::DataType type;
        nvinfer1::Dims dims;
        nvinfer1::TensorLocation location = nvinfer1::TensorLocation::kDEVICE;
        nvinfer1::TensorFormat format = nvinfer1::TensorFormat::kLINEAR;
    };

    std::vector<Tensor> tensors;

    [[nodiscard]] std::int32_t getNbIOTensors() const
    {
        return static_cast<std::int32_t>(tensors.size());
    }

    [[nodiscard]] char const* getIOTensorName(std::int32_t index) const
    {
        return tensors[index].name.c_str();
    }

    [[nodiscard]] nvinfer1::TensorIOMode getTensorIOMode(char const* name) const
    {
        return at(name).mode;
    }

    [[nodiscard]] nvinfer1::DataType getTensorDataType(char const* name) const
    {
        return at(name).type;
    }

    [[nodiscard]] nvinfer1::Dims getTensorShape(char const* name) const
    {
        return at(name).dims;
    }

    [[nodiscard]] nvinfer1::TensorLocation getTensorLocation(char const* name) const
    {
        return at(name).location;
    }

    [[nodiscard]] nvinfer1::TensorFormat getTensorFormat(char const* name, std::int32_t /*profile*/) const
    {
        return at(name).format;
    }

private:
    [[nodiscard]] Tensor const& at(char const* name) const
    {
        return *std::ranges::find(tensors, std::string_view{name}, &Tensor::name);
    }
};

struct FakeContext
{
    FakeEngine const& engine;
    std::int64_t batch = -1;
    std::map<std::string, void*> addresses{};
    std::map<std::string, nvinfer1::IOutputAllocator*> allocators{};

    [[nodiscard]] FakeEngine const& getEngine() const
    {
        return engine;
    }

    [[nodiscard]] static std::int32_t getOptimizationProfile()
    {
        return 0;
    }

    bool setInputShape(char const* name, nvinfer1::Dims const& dims)
    {
        auto const wanted = engine.getTensorShape(name);
        batch = wanted.d[0] == -1 ? dims.d[0] : batch;
        return dims.nbDims == wanted.nbDims && batch <= 8;
    }

    [[nodiscard]] nvinfer1::Dims getTensorShape(char const* name) const
    {
        auto dims = engine.getTensorShape(name);
        dims.d[0] = dims.d[0] == -1 ? batch : dims.d[0];
        return dims;
    }

    bool setTensorAddress(char const* name, void* address)
    {
        addresses[name] = address;
        return true;
    }

    bool setOutputAllocator(char const* name, nvinfer1::IOutputAllocator* allocator)
    {
        allocators[name] = allocator;
        return true;
    }

    [[nodiscard]] nvinfer1::IOutputAllocator* getOutputAllocator(char const* name)
    {
        return allocators[name];
    }
};

} // namespace tensorhold::test
