#pragma once

#include "tensorhold/device/device.h"
#include "tensorhold/interop/tensorrt/types.h"
#include "tensorhold/tensor/iTensor.h"

#include <array>
#include <map>
#include <string>

namespace tensorhold::detail
{

//! The steps of tensorrt::bindTensors.
template <typename Context>
class TensorBinder
{
public:
    TensorBinder(Context& context, ITensor::TensorMap const& tensors, nvinfer1::IOutputAllocator* outputs)
        : mContext{context}
        , mTensors{tensors}
        , mOutputs{outputs}
    {
    }

    void bind()
    {
        for (auto const& [name, tensor] : mTensors)
        {
            mMismatches[name] = "is no input or output of the engine";
        }
        forEachName([this](char const* name, std::int32_t /*index*/) { return findMismatch(name); });
        // The shapes of the outputs follow from those of the inputs, and from the values of some.
        forEachName(
            [this](char const* name, std::int32_t index) { return isInput(name) ? bindInput(name, index) : ""; });
        forEachName(
            [this](char const* name, std::int32_t index) { return isInput(name) ? "" : bindOutput(name, index); });
    }

private:
    static constexpr std::size_t kAlignment = 256;

    //! `step` returns what is wrong with the tensor, or nothing. Throws Error with all of it.
    template <typename Step>
    void forEachName(Step const& step)
    {
        for (std::int32_t index = 0; index < mContext.getEngine().getNbIOTensors(); ++index)
        {
            char const* const name = mContext.getEngine().getIOTensorName(index);
            mMismatches[name] = step(name, index);
        }
        std::string text;
        for (auto const& [name, mismatch] : mMismatches)
        {
            text += mismatch.empty() ? "" : (text.empty() ? "\"" : "; \"") + name + "\" " + mismatch;
        }
        if (!text.empty())
        {
            throw Error{"bindTensors: " + text};
        }
    }

    [[nodiscard]] bool isInput(char const* name) const
    {
        return mContext.getEngine().getTensorIOMode(name) == nvinfer1::TensorIOMode::kINPUT;
    }

    [[nodiscard]] ITensor* find(char const* name) const
    {
        auto const found = mTensors.find(name);
        return found != mTensors.end() ? found->second.get() : nullptr;
    }

    //! -1 in `wanted` stands for any extent. Our scalars have the shape (1).
    [[nodiscard]] static std::string compareShapes(Shape const& shape, nvinfer1::Dims const& wanted)
    {
        auto const fits = [](std::int64_t extent, std::int64_t other) { return other == -1 || extent == other; };
        bool const isEqual = wanted.nbDims == 0
            ? ITensor::shapeEquals(shape, Shape{1, {1}})
            : shape.nbDims == wanted.nbDims && std::equal(shape.d, shape.d + shape.nbDims, wanted.d, fits);
        return isEqual ? ""
                       : "has the shape " + ITensor::toString(shape) + ", but the engine wants "
                + ITensor::toString(tensorrt::toShape(wanted));
    }

    //! What can be seen without changing the context.
    [[nodiscard]] std::string findMismatch(char const* name) const
    {
        auto const& engine = mContext.getEngine();
        auto const* const tensor = find(name);
        if (engine.getTensorFormat(name, mContext.getOptimizationProfile()) != nvinfer1::TensorFormat::kLINEAR)
        {
            return "has a layout in the engine that is not row-major";
        }
        if (tensor == nullptr)
        {
            return isInput(name) || mOutputs == nullptr ? "is missing" : "";
        }
        if (auto const type = tensorrt::toDataType(engine.getTensorDataType(name)); tensor->getDataType() != type)
        {
            return std::string{"is "} + tensor->getDataTypeName() + ", but the engine wants "
                + getDataTypeInfo(type).name;
        }
        bool const isOnHost = engine.getTensorLocation(name) == nvinfer1::TensorLocation::kHOST;
        if (tensor->getMemoryType() == (isOnHost ? MemoryType::kGPU : MemoryType::kCPU))
        {
            return std::string{"is in "} + tensor->getMemoryTypeName() + " memory, but the engine wants it on the "
                + (isOnHost ? "host" : "GPU");
        }
        if (tensor->getMemoryType() == MemoryType::kGPU && tensor->getDevice() != common::getDevice())
        {
            return "is on GPU " + std::to_string(tensor->getDevice())
                + ", but the current one, which runs the engine, is " + std::to_string(common::getDevice());
        }
        if (!isOnHost && reinterpret_cast<std::uintptr_t>(tensor->data()) % kAlignment != 0)
        {
            return "is not aligned to " + std::to_string(kAlignment) + " bytes";
        }
        tensor->checkAccessible((std::string{"bindTensors, for \""} + name + '"').c_str());
        return compareShapes(tensor->getShape(), engine.getTensorShape(name));
    }

    [[nodiscard]] std::string bindInput(char const* name, std::int32_t index)
    {
        auto const& shape = find(name)->getShape();
        bool const isScalar = mContext.getEngine().getTensorShape(name).nbDims == 0;
        if (!mContext.setInputShape(name, tensorrt::toDims(isScalar ? Shape{} : shape)))
        {
            return "has the shape " + ITensor::toString(shape) + ", which the optimization profile does not allow";
        }
        return setAddress(name, index);
    }

    [[nodiscard]] std::string bindOutput(char const* name, std::int32_t index)
    {
        auto const* const tensor = find(name);
        if (tensor == nullptr)
        {
            // An address from an earlier call may be stale.
            bool const isSet = mContext.setOutputAllocator(name, mOutputs) && mContext.setTensorAddress(name, nullptr);
            return isSet ? "" : "was refused its allocator by the context";
        }
        auto const dims = mContext.getTensorShape(name);
        if (dims.nbDims < 0)
        {
            return "has no shape for these inputs, which must contradict each other";
        }
        if (std::count(dims.d, dims.d + dims.nbDims, -1) != 0)
        {
            return "has a shape that only a run can tell: leave it out, and pass an OutputAllocator";
        }
        auto const mismatch = compareShapes(tensor->getShape(), dims);
        if (mismatch.empty() && mContext.getOutputAllocator(name) != nullptr)
        {
            mContext.setOutputAllocator(name, nullptr);
        }
        return mismatch.empty() ? setAddress(name, index) : mismatch;
    }

    [[nodiscard]] std::string setAddress(char const* name, std::int32_t index)
    {
        // TensorRT wants an address even for an empty tensor, and not the same one for two. It touches none of these.
        alignas(kAlignment) static std::array<std::array<std::byte, kAlignment>, 256> placeholders;
        void* const data = find(name)->data();
        auto& placeholder = placeholders[static_cast<std::size_t>(index) % placeholders.size()];
        return mContext.setTensorAddress(name, data != nullptr ? data : &placeholder) ? ""
                                                                                      : "was refused by the context";
    }

    Context& mContext;
    ITensor::TensorMap const& mTensors;
    nvinfer1::IOutputAllocator* mOutputs;
    std::map<std::string, std::string> mMismatches; //!< By name. An empty one is none.
};

} // namespace tensorhold::detail

namespace tensorhold::tensorrt
{

//! Gives `context`, an `IExecutionContext`, the shapes of the inputs and the addresses of all tensors. Outputs that
//! `tensors` lacks go to `outputs`. The tensors must live, and not be resized, until the run is over. A scalar is a
//! tensor of shape (1).
//!
//! Throws Error that names each tensor that is missing or unknown, or has the wrong type, memory, alignment or shape.
//! The context may then be partly bound.
template <typename Context>
void bindTensors(Context& context, ITensor::TensorMap const& tensors, nvinfer1::IOutputAllocator* outputs = nullptr)
{
    detail::TensorBinder<Context>{context, tensors, outputs}.bind();
}

} // namespace tensorhold::tensorrt
