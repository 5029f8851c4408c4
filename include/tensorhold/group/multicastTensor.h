#pragma once

#include "tensorhold/group/multicastBuffer.h"
#include "tensorhold/tensor/iTensor.h"

namespace tensorhold
{

class MulticastTensor;

//! One of a MulticastTensor's three addresses, with a shape of its own. It does not keep its parent alive: once that is
//! gone, all but `getShape` throw Error.
class TENSORHOLD_API MulticastTensorView : public ITensor
{
public:
    //! Copies, fills, printing and exports refuse the last two, and views of them.
    enum class ViewType : std::int32_t
    {
        kUNICAST = 0,
        kMULTICAST = 1, //!< `data()` throws Error, with the reason, where there is no multicast.
        kIPC_LIST = 2   //!< `data()` is a host array with one address for each rank.
    };

    explicit MulticastTensorView(std::weak_ptr<MulticastTensor> const& tensor, ViewType viewType);

    MulticastTensorView(MulticastTensorView&& other) noexcept;
    MulticastTensorView& operator=(MulticastTensorView&& other) noexcept;

    using IBuffer::data;

    [[nodiscard]] void* data() override;
    [[nodiscard]] void const* data() const override;
    [[nodiscard]] Shape const& getShape() const override;
    [[nodiscard]] std::size_t getSize() const override;
    [[nodiscard]] std::size_t getCapacity() const override;
    [[nodiscard]] DataTypeEnum getDataType() const override;
    [[nodiscard]] MemoryType getMemoryType() const override;
    [[nodiscard]] int getDevice() const override;

    //! Throws Error if the volume is above the parent's capacity.
    void reshape(Shape const& shape) override;
    //! These two always throw Error.
    void resize(std::size_t size) override;
    void release() override;

private:
    [[nodiscard]] std::shared_ptr<MulticastTensor> lock() const;
    [[nodiscard]] void* getAddress() const;

    std::weak_ptr<MulticastTensor> mTensor;
    ViewType mViewType;
    Shape mShape{};
};

//! A MulticastBuffer with a shape, which must be the same on all its ranks.
class TENSORHOLD_API MulticastTensor : public ITensor,
                                       public MulticastBuffer,
                                       public std::enable_shared_from_this<MulticastTensor>
{
public:
    using ViewType = MulticastTensorView::ViewType;

    MulticastTensor(DataType type, std::set<int> const& ranks, Group const& group = Group::getDefault());
    //! Collective over `ranks`.
    MulticastTensor(
        Dims const& shape, DataType type, std::set<int> const& ranks, Group const& group = Group::getDefault());

    MulticastTensor(MulticastTensor&& other) noexcept;
    MulticastTensor& operator=(MulticastTensor&& other) noexcept;

    //! Throws Error unless a `shared_ptr` owns this tensor.
    [[nodiscard]] std::shared_ptr<ITensor> getTensorView(ViewType viewType);

    [[nodiscard]] Shape const& getShape() const override;
    //! **Collective** beyond the capacity, as is `resize`.
    void reshape(Shape const& shape) override;
    void resize(std::size_t size) override;
    void release() override;

private:
    Shape mShape{};
};

} // namespace tensorhold
