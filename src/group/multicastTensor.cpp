#include "tensorhold/group/multicastTensor.h"

#include "core/fail.h"

namespace tensorhold
{

MulticastTensor::MulticastTensor(DataType type, std::set<int> const& ranks, Group const& group)
    : MulticastBuffer{type, ranks, group}
{
}

MulticastTensor::MulticastTensor(Dims const& shape, DataType type, std::set<int> const& ranks, Group const& group)
    : MulticastBuffer{type, ranks, group}
{
    MulticastTensor::reshape(shape);
}

MulticastTensor::MulticastTensor(MulticastTensor&& other) noexcept
    : MulticastBuffer{static_cast<MulticastBuffer&&>(other)}
    , mShape{std::exchange(other.mShape, {})}
{
}

MulticastTensor& MulticastTensor::operator=(MulticastTensor&& other) noexcept
{
    mShape = std::exchange(other.mShape, {});
    MulticastBuffer::operator=(std::move(other));
    return *this;
}

std::shared_ptr<ITensor> MulticastTensor::getTensorView(ViewType viewType)
{
    if (weak_from_this().expired())
    {
        fail("MulticastTensor::getTensorView: no shared_ptr owns the tensor; make it with std::make_shared");
    }
    return std::make_shared<MulticastTensorView>(weak_from_this(), viewType);
}

Shape const& MulticastTensor::getShape() const
{
    return mShape;
}

void MulticastTensor::reshape(Shape const& shape)
{
    resizeTo("MulticastTensor", detail::checkVolume("MulticastTensor", shape), shape);
    mShape = shape;
}

void MulticastTensor::resize(std::size_t size)
{
    if (size == 0)
    {
        MulticastBuffer::resize(size); // Throws the error that says to call release().
    }
    ITensor::resize(size);
}

void MulticastTensor::release()
{
    mShape = {};
    MulticastBuffer::release();
}

MulticastTensorView::MulticastTensorView(std::weak_ptr<MulticastTensor> const& tensor, ViewType viewType)
    : mTensor{tensor}
    , mViewType{viewType}
    , mShape{lock()->getShape()}
{
    if (viewType < ViewType::kUNICAST || viewType > ViewType::kIPC_LIST)
    {
        fail("MulticastTensorView: {} is no ViewType; the values are 0 to 2", static_cast<int>(viewType));
    }
    setOpaque(viewType != ViewType::kUNICAST);
}

MulticastTensorView::MulticastTensorView(MulticastTensorView&& other) noexcept
    : mTensor{std::move(other.mTensor)}
    , mViewType{other.mViewType}
    , mShape{std::exchange(other.mShape, {})}
{
    setOpaque(mViewType != ViewType::kUNICAST);
}

MulticastTensorView& MulticastTensorView::operator=(MulticastTensorView&& other) noexcept
{
    mTensor = std::exchange(other.mTensor, {});
    mViewType = other.mViewType;
    mShape = std::exchange(other.mShape, {});
    setOpaque(mViewType != ViewType::kUNICAST);
    return *this;
}

std::shared_ptr<MulticastTensor> MulticastTensorView::lock() const
{
    auto tensor = mTensor.lock();
    if (!tensor)
    {
        fail("MulticastTensorView: its MulticastTensor is gone");
    }
    return tensor;
}

void* MulticastTensorView::getAddress() const
{
    auto const tensor = lock();
    auto const size = getSize();
    if (size == 0 || tensor->getCapacity() == 0)
    {
        return nullptr;
    }
    if (size > tensor->getCapacity())
    {
        fail("MulticastTensorView: its {} elements no longer fit in the tensor's {}", size, tensor->getCapacity());
    }
    if (mViewType == ViewType::kMULTICAST && !tensor->hasMulticast())
    {
        fail("MulticastTensorView: the tensor has no multicast address: {}", tensor->getMulticastProblem());
    }
    return mViewType == ViewType::kUNICAST  ? tensor->data()
        : mViewType == ViewType::kMULTICAST ? tensor->dataMC()
                                            : tensor->dataIpcList();
}

void* MulticastTensorView::data()
{
    return getAddress();
}

void const* MulticastTensorView::data() const
{
    return getAddress();
}

Shape const& MulticastTensorView::getShape() const
{
    return mShape;
}

std::size_t MulticastTensorView::getSize() const
{
    static_cast<void>(lock());
    return volumeNonNegative(mShape);
}

std::size_t MulticastTensorView::getCapacity() const
{
    return lock()->getCapacity();
}

DataType MulticastTensorView::getDataType() const
{
    return lock()->getDataType();
}

MemoryType MulticastTensorView::getMemoryType() const
{
    return lock()->getMemoryType();
}

int MulticastTensorView::getDevice() const
{
    return lock()->getDevice();
}

void MulticastTensorView::reshape(Shape const& shape)
{
    detail::checkVolume("MulticastTensorView::reshape", shape, getCapacity());
    mShape = shape;
}

void MulticastTensorView::resize(std::size_t size)
{
    fail("MulticastTensorView: a view cannot be resized, here to {}; reshape it, or resize its tensor", size);
}

void MulticastTensorView::release()
{
    fail("MulticastTensorView: a view cannot be released; release its tensor");
}

} // namespace tensorhold
