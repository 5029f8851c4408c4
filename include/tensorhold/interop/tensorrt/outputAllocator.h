#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/interop/handover.h"
#include "tensorhold/interop/tensorrt/types.h"
#include "tensorhold/runtime/bufferManager.h"

#include <map>
#include <string>

namespace tensorhold::tensorrt
{

//! Gives an engine's outputs memory as it runs, and the program their tensors. One serves all outputs of one context,
//! which it must outlive. Each run gets new memory, so tensors from earlier runs keep their values.
class OutputAllocator final : public nvinfer1::IOutputAllocator
{
public:
    //! `engine` is an `ICudaEngine`. The tensors are the manager's, so they are freed in the order of its stream.
    template <typename Engine>
    OutputAllocator(Engine const& engine, BufferManager const& manager)
        : mManager{manager}
    {
        for (std::int32_t index = 0; index < engine.getNbIOTensors(); ++index)
        {
            if (char const* const name = engine.getIOTensorName(index);
                engine.getTensorIOMode(name) == nvinfer1::TensorIOMode::kOUTPUT)
            {
                bool const isOnHost = engine.getTensorLocation(name) == nvinfer1::TensorLocation::kHOST;
                mOutputs[name] = {toDataType(engine.getTensorDataType(name)), isOnHost};
            }
        }
    }

    //! The output of the last run that asked for its memory here, which that run's stream fills. A scalar has the shape
    //! (1). Throws what its allocation met, and Error if no run has given it a shape.
    [[nodiscard]] ITensor::SharedPtr get(std::string const& name) const
    {
        auto const found = mOutputs.find(name);
        if (found == mOutputs.end())
        {
            throw Error{"OutputAllocator::get: the engine has no output \"" + name + '"'};
        }
        if (found->second.failure)
        {
            std::rethrow_exception(found->second.failure);
        }
        if (!found->second.tensor)
        {
            throw Error{"OutputAllocator::get: no run has produced \"" + name + "\" through this allocator"};
        }
        return found->second.tensor;
    }

    void* reallocateOutputAsync(char const* name, void* /*currentMemory*/, std::uint64_t size, std::uint64_t alignment,
        cudaStream_t stream) noexcept override
    {
        void* address = nullptr;
        update(name, [&](Output& output) { address = allocate(output, size, alignment, stream); });
        return address;
    }

    void notifyShape(char const* name, nvinfer1::Dims const& dims) noexcept override
    {
        update(name, [&](Output& output) { giveShape(output, dims.nbDims == 0 ? Shape{1, {1}} : toShape(dims)); });
    }

private:
    struct Output
    {
        DataType type{};
        bool isOnHost{};
        IBuffer::SharedPtr bytes{}; //!< Aligned.
        ITensor::SharedPtr tensor{};
        std::exception_ptr failure{};
    };

    //! Keeps what `action` throws for `get`.
    template <typename Action>
    void update(char const* name, Action const& action) noexcept
    {
        if (auto const found = mOutputs.find(std::string_view{name}); found != mOutputs.end())
        {
            try
            {
                action(found->second);
            }
            catch (...)
            {
                found->second.failure = std::current_exception();
            }
        }
    }

    [[nodiscard]] void* allocate(Output& output, std::size_t size, std::size_t alignment, StreamRef stream) const
    {
        output = {output.type, output.isOnHost};
        alignment = std::max<std::size_t>(alignment, 1);
        auto const padded = size + std::min(alignment - 1, ~size); // It must not wrap.
        IBuffer::SharedPtr const whole = output.isOnHost ? allocatePinned(padded) : mManager.gpu(padded);
        if (!output.isOnHost && stream.get() != mManager.getStream().get())
        {
            // The block's last user may still be queued on the manager's stream.
            orderStreams(mManager.getStream(), stream);
            detail::beginLoan(TensorRef::of(*whole), stream);
        }
        output.bytes = IBuffer::slice(whole, -reinterpret_cast<std::uintptr_t>(whole->data()) % alignment, size);
        return output.bytes->data();
    }

    //! The run may still be writing it when it is dropped.
    [[nodiscard]] IBuffer::SharedPtr allocatePinned(std::size_t bytes) const
    {
        auto const endUse = [device = mManager.getStream().getDevice()](IBuffer const* buffer)
        {
            detail::logFailure([&] { detail::endLoan(TensorRef::of(*buffer), device); });
            delete buffer;
        };
        return {BufferManager::pinnedPool(bytes).release(), endUse};
    }

    static void giveShape(Output& output, Shape const& shape)
    {
        if (output.bytes)
        {
            auto const capacity = output.bytes->getSize() * 8 / common::getDTypeSizeInBits(output.type);
            output.tensor = {ITensor::wrap(output.bytes->data(), output.type, shape, capacity).release(),
                [bytes = output.bytes](ITensor const* tensor) { delete tensor; }};
        }
    }

    BufferManager mManager;
    std::map<std::string, Output, std::less<>> mOutputs;
};

} // namespace tensorhold::tensorrt
