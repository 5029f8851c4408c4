#pragma once

#include "tensorhold/memory/sparseMemory.h"
#include "tensorhold/tensor/iTensor.h"
#include "tensorhold/tensor/tensorRef.h"

namespace tensorhold
{

//! A tensor that has its full shape and its address from the start, but pages only where a view of it is committed.
class TENSORHOLD_API SparseTensor final : public ITensor
{
public:
    //! On `device` or the current GPU, or in CPU memory. For `pageBytes`, see SparseMemory.
    SparseTensor(Shape const& shape, DataType type, MemoryType memory = MemoryType::kGPU,
        std::optional<int> device = {}, std::optional<std::size_t> pageBytes = {});
    SparseTensor(Shape const& shape, DataType type, DevicePool& pool, std::optional<std::size_t> pageBytes = {});

    //! Changes no page. Throws Error for more elements than the tensor was made with.
    void reshape(Shape const& shape) override;
    //! Makes it empty, and decommits all its pages. It keeps its address and its capacity.
    void release() override;

    //! Tells the page size, and what is committed.
    [[nodiscard]] SparseMemory const& getMemory() const noexcept
    {
        return mMemory;
    }

    using IBuffer::data;

    [[nodiscard]] void* data() override;
    [[nodiscard]] void const* data() const override;
    [[nodiscard]] Shape const& getShape() const override;
    [[nodiscard]] std::size_t getSize() const override;
    [[nodiscard]] std::size_t getCapacity() const override;
    [[nodiscard]] DataTypeEnum getDataType() const override;
    [[nodiscard]] MemoryType getMemoryType() const override;
    [[nodiscard]] int getDevice() const override;

private:
    SparseTensor(Shape const& shape, DataType type, SparseMemory memory);

    SparseMemory mMemory;
    //! What keepPages returns. An export that has it takes no hold, which would keep decommitted pages from the pool.
    std::shared_ptr<void const> mLease;
    detail::Storage mStorage;
    DataType mType;
    Shape mShape;
};

//! Backs every page that holds an element of `view`, as SparseMemory::commit does. `view` is a sparse tensor or any
//! view of one, and the call throws Error for other memory. An empty view does nothing.
TENSORHOLD_API void commit(TensorRef const& view);
TENSORHOLD_API void commit(IBuffer& view);

//! Gives up the pages that hold nothing but elements of `view`, as SparseMemory::decommit does. No other element
//! changes.
TENSORHOLD_API void decommit(TensorRef const& view);
TENSORHOLD_API void decommit(IBuffer& view);

namespace detail
{

TENSORHOLD_API void failIfUncommitted(char const* operation, TensorRef const& view);

} // namespace detail

//! Throws Error, naming `operation` and the bytes, if `view` has an element in sparse memory that has no page.
inline void checkCommitted(char const* operation, TensorRef const& view)
{
    if (detail::hasSparseMemory()) [[unlikely]]
    {
        detail::failIfUncommitted(operation, view);
    }
}

} // namespace tensorhold
