#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/device/device.h"
#include "tensorhold/interop/handover.h"
#include "tensorhold/interop/torchUtils.h"
#include "tensorhold/memory/devicePool.h"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>

#include <cstdint>
#include <memory>
#include <utility>

namespace tensorhold
{

//! Lends buffers and tensors to PyTorch, without a copy.
class Torch
{
public:
    Torch() = delete;

    //! A tensor with the same address, shape and type, which keeps `source` alive and cannot grow. It does not follow
    //! a reallocation of `source`. Rank 0 gives `(0)`, and FP4 halves the last extent.
    //!
    //! Orders no work. Pinned and managed memory, and a block of a DevicePool, are not reused until the work that any
    //! stream of the device had queued at the free is done.
    [[nodiscard]] static at::Tensor tensor(ITensor::SharedPtr source)
    {
        auto const shape = nonNull("Torch::tensor", source.get()).getShape();
        return lend("Torch::tensor", std::move(source), shape);
    }

    //! The same, with one axis.
    [[nodiscard]] static at::Tensor buffer(IBuffer::SharedPtr source)
    {
        auto const size = static_cast<std::int64_t>(nonNull("Torch::buffer", source.get()).getSize());
        return lend("Torch::buffer", std::move(source), ITensor::makeShape({size}));
    }

    //! For this thread and the stream's device. Set another before `stream` is destroyed.
    static void setCurrentStream(CudaStream const& stream)
    {
        at::cuda::setCurrentCUDAStream(TorchUtils::stream(stream));
    }

    //! Keeps the tensor's memory from reuse until the work queued on `stream` at its free is done, whether it is the
    //! process's DevicePool or PyTorch that owns it.
    static void recordStream(at::Tensor const& tensor, at::cuda::CUDAStream stream)
    {
        if (!tensor.defined() || !tensor.is_cuda())
        {
            throw Error{c10::str("Torch::recordStream: needs a CUDA tensor, but got ", tensor.toString())};
        }
        auto const* const address = tensor.storage().data();
        if (auto* const pool = DevicePool::owning(address))
        {
            record(*pool, address, stream);
        }
        else
        {
            tensor.record_stream(stream);
        }
    }

private:
    //! What PyTorch's storage owns.
    struct Loan
    {
        IBuffer::SharedPtr source;
        std::shared_ptr<void const> pages; //!< Of a growable tensor.
        DevicePool::Hold hold;             //!< Keeps a GPU block even if `source` reallocates.
        TensorRef memory{};
        int device = -1; //!< Whose work may use the memory.

        static void end(void* context) noexcept
        {
            std::unique_ptr<Loan> const loan{static_cast<Loan*>(context)};
            detail::logFailure([&] { detail::endLoan(loan->memory, loan->device); });
        }
    };

    template <typename T>
    static T& nonNull(char const* operation, T* source)
    {
        if (source == nullptr)
        {
            throw Error{c10::str(operation, ": the source is null")};
        }
        return *source;
    }

    static void record(DevicePool& pool, void const* address, at::cuda::CUDAStream stream)
    {
        if (stream.stream() == nullptr)
        {
            // A bare null handle would mean the default stream of the current device, which may be another.
            pool.recordStream(address, CudaStream{cudaStreamLegacy, stream.device_index(), false});
        }
        else
        {
            pool.recordStream(address, stream.stream());
        }
    }

    static at::Tensor lend(char const* operation, IBuffer::SharedPtr source, Shape const& shape)
    {
        source->checkAccessible(operation);
        auto const type = TorchUtils::dataType(source->getDataType());
        auto const sizes = detail::toTorchSizes(operation, shape, source->getDataType());
        auto* const address = source->data();
        auto const memory = source->getMemoryType();
        at::Device const device{TorchUtils::deviceType(memory), static_cast<at::DeviceIndex>(source->getDevice())};
        auto loan = std::make_unique<Loan>();
        if (memory != MemoryType::kCPU)
        {
            // Until then, PyTorch takes all host memory for pageable.
            at::globalContext().lazyInitDevice(at::kCUDA);
            loan->device = device.has_index() ? device.index() : common::getDevice();
        }
        loan->memory = TensorRef::of(*source);
        // PyTorch may go on to any stream, and its `record_stream` ignores memory that it does not own.
        detail::beginLoan(loan->memory, std::nullopt);
        loan->pages = source->keepPages();
        loan->source = std::move(source);
        if (auto* const pool = memory == MemoryType::kGPU ? DevicePool::owning(address) : nullptr)
        {
            if (!loan->pages)
            {
                loan->hold = pool->hold(address, HoldOn::kADDRESS);
            }
            record(*pool, address, at::cuda::getCurrentCUDAStream(device.index()));
        }
        return at::for_blob(address, sizes)
            .context(loan.release(), &Loan::end)
            .options(at::TensorOptions{type}.device(device))
            .target_device(device)
            .make_tensor();
    }
};

} // namespace tensorhold
