#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/tensor/iBuffer.h"

#include <cstddef>
#include <utility>

namespace tensorhold
{

//! A range of another buffer's elements. It shares ownership of the root, which is the nearest ancestor that is no
//! view, and follows it when it reallocates. Later changes to the views in between do not affect it.
class TENSORHOLD_API BufferView : public virtual IBuffer
{
public:
    //! Throws `std::out_of_range` if the range passes the buffer's size, and Error if it starts inside a byte.
    BufferView(ViewParent<IBuffer>&& buffer, std::size_t offset, std::size_t size)
        : BufferView{buffer.get("BufferView"), std::move(buffer.mOwner), offset, size}
    {
    }

    using IBuffer::data;

    // These are final because a view of this view does not call them.

    //! Unless the size is 0, throws Error if the root is empty or its capacity no longer covers this view.
    [[nodiscard]] void* data() final;
    [[nodiscard]] void const* data() const final;

    [[nodiscard]] std::size_t getSize() const final
    {
        return mSize;
    }

    //! What the root has from this view's first element on.
    [[nodiscard]] std::size_t getCapacity() const final;
    [[nodiscard]] DataTypeEnum getDataType() const final;
    [[nodiscard]] MemoryType getMemoryType() const final;
    [[nodiscard]] int getDevice() const final;

    //! Never allocates. Throws Error if `size` is above the capacity.
    void resize(std::size_t size) override;
    //! Keeps the root, so the view can grow again.
    void release() override;

private:
    friend class TensorView;

    //! `owner` is used only if `parent` is no view.
    BufferView(IBuffer const& parent, IBuffer::SharedPtr&& owner, std::size_t offset, std::size_t size)
        : mRoot{parent.mAsView != nullptr ? IBuffer::SharedPtr{parent.mAsView->mRoot} : std::move(owner)}
        , mOffset{parent.mAsView != nullptr ? parent.mAsView->mOffset + offset : offset}
        , mSize{size}
    {
        mRootStorage = parent.mRootStorage;
        mAsView = this;
        auto const parentSize = parent.mAsView != nullptr ? parent.mAsView->mSize : parent.getSize();
        if (offset > parentSize || size > parentSize - offset) [[unlikely]]
        {
            failOutOfRange(offset, size, parentSize);
        }
        if (parent.mRootStorage->elementSize == 0) [[unlikely]]
        {
            checkAlignment(parent, offset);
        }
    }

    [[noreturn]] static void failOutOfRange(std::size_t offset, std::size_t size, std::size_t parentSize);
    static void checkAlignment(IBuffer const& parent, std::size_t offset);

    [[nodiscard]] void* getAddress() const;
    [[nodiscard]] void* askRootForAddress() const;

    IBuffer::SharedPtr mRoot;
    std::size_t mOffset; //!< From the root's first element. `mOffset + mSize` never wraps.
    std::size_t mSize;
};

} // namespace tensorhold
