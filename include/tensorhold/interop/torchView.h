#pragma once

#include "tensorhold/interop/torchUtils.h"

#include <algorithm>
#include <cstddef>
#include <new>
#include <string>
#include <utility>

namespace tensorhold
{

//! A PyTorch tensor as an ITensor. It keeps the tensor alive, and resizes it in place. It follows the tensor to
//! new memory, and `data()` throws Error while a change through PyTorch has left too little of that.
class TorchView final : public virtual ITensor
{
public:
    //! A scalar becomes `(1)`, and FP4 doubles the last extent. Throws Error unless the tensor is contiguous, on the
    //! CPU or a CUDA device, and of a type and rank that Tensorhold has.
    [[nodiscard]] static ITensor::UniquePtr of(at::Tensor tensor)
    {
        checkShareable(tensor);
        return ITensor::UniquePtr{new TorchView{std::move(tensor)}};
    }

    using ITensor::data;

    [[nodiscard]] void* data() override
    {
        checkBacked();
        return mSize != 0 ? mTensor.mutable_data_ptr() : nullptr;
    }

    [[nodiscard]] void const* data() const override
    {
        checkBacked();
        return mSize != 0 ? mTensor.const_data_ptr() : nullptr;
    }

    [[nodiscard]] std::size_t getSize() const override
    {
        return mSize;
    }

    //! The largest size that the view has had, unless PyTorch has taken memory away since.
    [[nodiscard]] std::size_t getCapacity() const override
    {
        return std::min(mCapacity, countBacked());
    }

    [[nodiscard]] DataTypeEnum getDataType() const override
    {
        return mType;
    }

    [[nodiscard]] MemoryType getMemoryType() const override
    {
        // `set_` and `share_memory_` can put pageable memory in the place of pinned memory.
        return mTensor.storage().data() == mMemoryAddress ? mMemoryType : findMemoryType();
    }

    [[nodiscard]] int getDevice() const override
    {
        return mTensor.is_cuda() ? mTensor.get_device() : -1;
    }

    [[nodiscard]] Shape const& getShape() const override
    {
        return mShape;
    }

    //! Growth beyond the capacity throws Error unless PyTorch owns the storage. A failure changes nothing.
    void reshape(Shape const& shape) override
    {
        auto const sizes = detail::toTorchSizes("TorchView::reshape", shape, mType);
        if (auto const size = volumeNonNegative(shape); size > getCapacity() && !mTensor.storage().resizable())
        {
            throw Error{c10::str("TorchView::reshape: the ", size, " elements of shape ", shape,
                " do not fit in a capacity of ", getCapacity(), ", and PyTorch does not own the storage")};
        }
        resizeTensor(sizes);
        adopt(shape);
    }

    //! PyTorch keeps the storage.
    void release() override
    {
        reshape({});
    }

private:
    explicit TorchView(at::Tensor tensor)
        : mTensor{std::move(tensor)}
        , mTorchType{mTensor.scalar_type()}
        , mDevice{mTensor.device()}
        , mType{TorchUtils::dataType(mTorchType)}
    {
        auto shape = mTensor.dim() == 0 ? makeShape({1}) : TorchUtils::shape(mTensor.sizes());
        shape.d[shape.nbDims - 1] *= mType == DataType::kFP4 ? 2 : 1;
        adopt(shape);
    }

    template <typename... Parts>
    static void require(bool condition, Parts const&... parts)
    {
        if (!condition)
        {
            throw Error{c10::str("TorchView::of: ", parts...)};
        }
    }

    static void checkShareable(at::Tensor const& tensor)
    {
        require(tensor.defined(), "the tensor is undefined");
        require(tensor.is_cpu() || tensor.is_cuda(), "the tensor is on ", tensor.device(), ", not the CPU or CUDA");
        require(tensor.layout() == at::kStrided, "the layout is ", tensor.layout(), "; call to_dense() first");
        require(!tensor.is_nested() && tensor.has_storage(), "the tensor is nested, or has no storage");
        require(tensor.is_contiguous(), "sizes ", tensor.sizes(), " with strides ", tensor.strides(),
            " are not contiguous; call contiguous() first");
        require(!tensor.is_conj() && !tensor.is_neg(),
            "the tensor is a lazy conjugate or negative; call resolve_conj() or resolve_neg() first");
        auto const end = static_cast<std::size_t>(tensor.storage_offset()) * tensor.itemsize() + tensor.nbytes();
        auto const held = tensor.storage().data() != nullptr ? tensor.storage().nbytes() : 0;
        require(tensor.numel() == 0 || end <= held, "the tensor ends at byte ", end, ", but its storage has ", held);
    }

    //! The elements that the storage has now from the tensor's first one on. `resize_` of the storage, `set_` and
    //! `set_data` change that, and the last also the type and the device.
    [[nodiscard]] std::size_t countBacked() const
    {
        if (mTensor.scalar_type() != mTorchType || mTensor.device() != mDevice || !mTensor.is_contiguous())
        {
            return 0;
        }
        auto const held = mTensor.storage().nbytes() / mTensor.itemsize();
        auto const skipped = static_cast<std::size_t>(mTensor.storage_offset());
        return (held - std::min(held, skipped)) * (mType == DataType::kFP4 ? 2 : 1);
    }

    void checkBacked() const
    {
        if (mSize > countBacked())
        {
            throw Error{
                c10::str("TorchView::data: the tensor was changed through PyTorch, and no longer has the view's ",
                    mSize, " contiguous elements of ", mTorchType, " on ", mDevice, "; call TorchView::of again")};
        }
    }

    void resizeTensor(at::IntArrayRef sizes)
    {
        auto const before = mTensor.sizes().vec();
        try
        {
            mTensor.resize_(sizes);
        }
        catch (c10::Error const& error)
        {
            // PyTorch sets the sizes before it allocates.
            if (mTensor.sizes() != before)
            {
                mTensor.unsafeGetTensorImpl()->set_sizes_contiguous(before);
            }
            auto const text = c10::str("TorchView::reshape: from ", at::IntArrayRef{before}, " to ", sizes, ": ",
                error.what_without_backtrace());
            if (dynamic_cast<c10::OutOfMemoryError const*>(&error) != nullptr)
            {
                throw OutOfMemory{text};
            }
            if (text.find("DefaultCPUAllocator") != std::string::npos)
            {
                throw std::bad_alloc{};
            }
            throw Error{text};
        }
    }

    void adopt(Shape const& shape)
    {
        mShape = shape;
        mSize = volumeNonNegative(shape);
        if (mSize > mCapacity || mCapacity == 0)
        {
            mCapacity = mSize;
            mMemoryAddress = mTensor.storage().data();
            mMemoryType = findMemoryType();
        }
    }

    [[nodiscard]] MemoryType findMemoryType() const
    {
        if (mTensor.is_cuda())
        {
            return MemoryType::kGPU;
        }
        return memoryType(mTensor.storage().data()) == MemoryType::kPINNED ? MemoryType::kPINNED : MemoryType::kCPU;
    }

    at::Tensor mTensor;
    at::ScalarType mTorchType;
    at::Device mDevice;
    DataType mType;
    MemoryType mMemoryType{};
    void const* mMemoryAddress{}; //!< Where the storage was when mMemoryType was found.
    Shape mShape{};
    std::size_t mSize{};
    std::size_t mCapacity{};
};

} // namespace tensorhold
