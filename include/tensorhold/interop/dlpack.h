#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/interop/dlpackTypes.h"
#include "tensorhold/interop/handover.h"
#include "tensorhold/tensor/iTensor.h"
#include "tensorhold/tensor/importedTensor.h"

#include <array>
#include <concepts>
#include <memory>
#include <optional>
#include <utility>

//! \file
//! DLPack 1.3, both ways and without copies. Only this header needs <dlpack/dlpack.h>; the library does not.

namespace tensorhold
{

//! DLPack's owning tensor, or its form from before version 1.0.
template <typename T>
concept ManagedDLTensor = std::same_as<T, DLManagedTensorVersioned> || std::same_as<T, DLManagedTensor>;

//! The streams count only for GPU and managed memory. A bare default-stream handle means that of the tensor's device.
struct DLPackOptions
{
    //! The stream whose queued work writes the tensor. `consumer` is made to wait for it.
    std::optional<StreamRef> producer{};
    //! If absent, nothing is ordered, and a freed block is not reused until the whole device has passed the free.
    std::optional<StreamRef> consumer{};
    bool isReadOnly = false;
};

namespace detail
{

template <ManagedDLTensor Managed>
struct DLPackExport
{
    Managed managed;
    TensorRef ref;
    TensorRef layout; //!< Holds the extents and strides that `managed` points to.
    std::shared_ptr<void const> owner;
    int device; //!< Whose work may use the memory.

    static void destroy(Managed* managed) noexcept
    {
        std::unique_ptr<DLPackExport> const self{static_cast<DLPackExport*>(managed->manager_ctx)};
        detail::logFailure([&] { detail::endLoan(self->ref, self->device); });
    }
};

//! Ties a default-stream handle to a device. The result refers to no state of the temporary.
inline StreamRef onDevice(StreamRef stream, int device)
{
    auto* const handle = stream.get() != nullptr ? stream.get() : cudaStreamLegacy;
    bool const isBare = stream.getDevice() < 0 && (handle == cudaStreamLegacy || handle == cudaStreamPerThread);
    return isBare ? StreamRef{CudaStream{handle, device, false}} : stream;
}

} // namespace detail

//! Exports `ref`, and keeps `owner` until the consumer calls the result's deleter, from any thread. Never blocks the
//! host, so finish queued copies into pinned memory first. FP4 goes out in pairs wherever the last axis allows it.
template <ManagedDLTensor Managed = DLManagedTensorVersioned>
[[nodiscard]] Managed* toDLPack(
    TensorRef const& ref, std::shared_ptr<void const> owner, DLPackOptions const& options = {})
{
    using Export = detail::DLPackExport<Managed>;
    auto* const data = ref.getSize() != 0 ? ref.data : nullptr;
    checkAwake("toDLPack", data);
    auto type = toDLDataType(ref.type);
    auto const place = toDLDevice(ref);
    // A forked child has no GPU, so there pinned memory is plain CPU memory.
    bool const isPinned
        = place.device_type == kDLCPU && ref.memory != MemoryType::kCPU && common::getDeviceCount() != 0;
    auto result = std::make_unique<Export>(
        Export{{}, ref, ref, std::move(owner), isPinned ? common::getDevice() : place.device_id});
    auto& managed = result->managed;
    auto& layout = result->layout;
    type.lanes = ref.type == DataType::kFP4 && detail::tryJoinPairs(layout) ? 2 : 1;
    managed.dl_tensor = {data, place, layout.shape.nbDims, type, layout.shape.d, layout.strides.d, 0};
    managed.manager_ctx = result.get();
    managed.deleter = &Export::destroy;
    if constexpr (std::same_as<Managed, DLManagedTensorVersioned>)
    {
        managed.version = kDLPackVersion;
        managed.flags = options.isReadOnly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
    }
    else if (options.isReadOnly)
    {
        throw Error{"toDLPack: DLPack before version 1.0 cannot say that a tensor is read-only"};
    }

    if (place.device_type == kDLCUDA)
    {
        std::optional<StreamRef> consumer;
        if (options.consumer)
        {
            consumer = detail::onDevice(*options.consumer, place.device_id);
            if (options.producer)
            {
                orderStreams(detail::onDevice(*options.producer, place.device_id), *consumer);
            }
        }
        detail::beginLoan(ref, consumer);
    }
    return &result.release()->managed;
}

//! A const tensor is exported as read-only. The tensor must not reallocate while the consumer holds it; a growable
//! one may change its size.
template <ManagedDLTensor Managed = DLManagedTensorVersioned, std::derived_from<ITensor> Tensor>
[[nodiscard]] Managed* toDLPack(std::shared_ptr<Tensor> const& tensor, DLPackOptions options = {})
{
    if (!tensor)
    {
        throw Error{"toDLPack: the tensor is null"};
    }
    options.isReadOnly = options.isReadOnly || std::is_const_v<Tensor>;
    std::shared_ptr<void const> owner = tensor;
    if (auto pages = tensor->keepPages())
    {
        owner = std::make_shared<std::array<std::shared_ptr<void const>, 2>>(std::array{owner, std::move(pages)});
    }
    return toDLPack<Managed>(TensorRef::of(static_cast<ITensor const&>(*tensor)), std::move(owner), options);
}

//! Takes over `managed`, even if it throws. The data is ready on whichever stream the producer was told of.
template <ManagedDLTensor Managed>
[[nodiscard]] ImportedTensor fromDLPack(Managed* managed)
{
    if (managed == nullptr)
    {
        throw Error{"fromDLPack: the tensor is null"};
    }
    std::shared_ptr<void const> owner{managed,
        [](Managed* self)
        {
            if (self->deleter != nullptr)
            {
                self->deleter(self);
            }
        }};
    std::uint64_t flags = 0;
    if constexpr (std::same_as<Managed, DLManagedTensorVersioned>)
    {
        if (managed->version.major != kDLPackVersion.major)
        {
            throw Error{"fromDLPack: the major version is " + std::to_string(managed->version.major) + ", not 1"};
        }
        flags = managed->flags;
    }
    if ((flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0 && managed->dl_tensor.dtype.bits < 8)
    {
        throw Error{"fromDLPack: elements below a byte must be packed, and these are padded"};
    }
    return {toTensorRef(managed->dl_tensor), std::move(owner), (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0};
}

} // namespace tensorhold
