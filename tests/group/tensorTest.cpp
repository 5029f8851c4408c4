// The buffer, the tensor, its views and the ipcNvls calls.

#include "group/world.h"

#include <sstream>

namespace tensorhold::test
{
namespace
{

using ViewType = MulticastTensorView::ViewType;

std::set<int> const kBoth{0, 1};

void runWithDefaultGroup(std::function<void(Rank const&)> const& body)
{
    runRanks(2,
        [&](Rank const& rank)
        {
            Group::setDefault(rank.join());
            body(rank);
            Group::getDefault().close();
            Group::setDefault(std::nullopt);
        });
}

bool isEmpty(MulticastBuffer const& buffer)
{
    return buffer.data() == nullptr && buffer.dataMC() == nullptr && buffer.dataIpcList() == nullptr
        && buffer.getSize() == 0 && buffer.getCapacity() == 0;
}

TEST(MulticastBuffer, GrowsMovesAndReleases)
{
    static_assert(!std::is_copy_constructible_v<MulticastBuffer> && std::is_nothrow_move_assignable_v<MulticastBuffer>);
    runWithDefaultGroup(
        [](Rank const& rank)
        {
            MulticastBuffer buffer{DataType::kFLOAT, kBoth};
            EXPECT_TRUE(isEmpty(buffer));
            EXPECT_THROW_WITH(buffer.getTeamPointer<float>(), Error, "needs elements");
            buffer.resize(10);
            auto* const address = buffer.data();
            EXPECT_EQ(std::pair(buffer.getSize(), buffer.getCapacity()), std::pair(10UL, 1024UL));
            EXPECT_EQ(static_cast<void**>(buffer.dataIpcList())[rank.index], address);
            EXPECT_EQ(MemoryCounters::getInstance().getGpu(), 4096U);
            buffer.resize(rank.index == 0 ? 1024 : 1);
            EXPECT_THROW_WITH(buffer.resize(0), Error, "size is 0");
            EXPECT_THROW(buffer.resize(2000 + rank.index), Error);
            EXPECT_EQ(buffer.data(), address);

            auto moved = std::move(buffer);
            auto& same = moved;
            moved = std::move(same);
            EXPECT_EQ(moved.data(), address);
            EXPECT_TRUE(isEmpty(buffer)); // NOLINT(bugprone-use-after-move)
            buffer.resize(2000);
            moved = std::move(buffer);
            EXPECT_EQ(moved.getSize(), 2000U);
            moved.release();
            moved.release();
            EXPECT_TRUE(isEmpty(moved));
            EXPECT_EQ(MemoryCounters::getInstance().getGpu(), 0U);

            EXPECT_THROW_WITH(MulticastBuffer(0, DataType::kFLOAT, kBoth), Error, "size is 0");
            EXPECT_THROW_WITH(MulticastBuffer(DataType::kFLOAT, {rank.index}), Error, "at least 2 ranks");
            EXPECT_THROW_WITH(MulticastBuffer(DataType::kFLOAT, {0, 1, 7}), Error, "no rank 7");
            EXPECT_THROW_WITH(MulticastBuffer(SIZE_MAX, DataType::kFLOAT, kBoth), Error, "18446744073709551615");
        });
}

TEST(MulticastTensor, HasAShapeAndServesAsAnyTensor)
{
    runWithDefaultGroup(
        [](Rank const& /*rank*/)
        {
            BufferManager const manager;
            ITensor::SharedPtr const tensor = BufferManager::ipcNvls(kBoth, {2, {2, 2}}, DataType::kINT32);
            manager.copy(std::array{1, 2, 3, 4}.data(), *tensor);
            EXPECT_TRUE(containsAll((std::ostringstream{} << *ITensor::slice(tensor, 1, 1)).str(), {"(3, 4)"}));
            tensor->reshape({2, {100, 100}});
            EXPECT_EQ(tensor->getSize(), 10000U);
            tensor->resize(5);
            EXPECT_TRUE(tensor->shapeEquals({5}));
            EXPECT_THROW_WITH(tensor->reshape({1, {-1}}), Error, "-1");
            EXPECT_THROW_WITH(tensor->resize(0), Error, "size is 0");

            auto moved = std::move(dynamic_cast<MulticastTensor&>(*tensor));
            EXPECT_TRUE(moved.shapeEquals({5}) && tensor->getShape().nbDims == 0);
            EXPECT_THROW_WITH(moved.getTensorView(ViewType::kUNICAST), Error, "shared_ptr");
            moved.release();
            EXPECT_TRUE(isEmpty(moved) && moved.getShape().nbDims == 0);
        });
}

TEST(MulticastTensorView, GivesOneAddressAndHasItsOwnShape)
{
    static_assert(std::is_nothrow_move_constructible_v<MulticastTensorView>);
    runWithDefaultGroup(
        [](Rank const& /*rank*/)
        {
            auto tensor = std::make_shared<MulticastTensor>(Shape{2, {4, 8}}, DataType::kFLOAT, kBoth);
            EXPECT_EQ(tensor->getTensorView(ViewType::kIPC_LIST)->data(), tensor->dataIpcList());
            if (auto const view = tensor->getTensorView(ViewType::kMULTICAST); tensor->hasMulticast())
            {
                EXPECT_EQ(view->data(), tensor->dataMC());
            }
            else
            {
                EXPECT_THROW_WITH(view->data(), Error, tensor->getMulticastProblem());
            }
            EXPECT_THROW_WITH(tensor->getTensorView(static_cast<ViewType>(3)), Error, "3 is no ViewType");

            MulticastTensorView view{tensor, ViewType::kUNICAST};
            EXPECT_TRUE(view.shapeEquals({4, 8}) && view.data() == tensor->data());
            view.reshape({1, {1024}});
            EXPECT_EQ(std::pair(view.getSize(), tensor->getSize()), std::pair(1024UL, 32UL));
            EXPECT_THROW_WITH(view.reshape({1, {1025}}), Error, "1024");
            EXPECT_THROW(view.reshape({1, {-1}}), Error);
            EXPECT_THROW(view.resize(1), Error);
            EXPECT_THROW(view.release(), Error);

            std::weak_ptr const gone{tensor};
            tensor.reset();
            auto moved = std::move(view);
            auto& same = moved;
            moved = std::move(same);
            EXPECT_TRUE(moved.shapeEquals({1024}));
            EXPECT_THROW_WITH(moved.data(), Error, "gone");
            EXPECT_THROW_WITH(moved.getSize(), Error, "gone");
            EXPECT_THROW_WITH(moved.getDataType(), Error, "gone");
            EXPECT_THROW_WITH(MulticastTensorView(gone, ViewType::kUNICAST), Error, "gone");
        });
}

TEST(MulticastTensorView, OnlyTheUnicastOneIsCopiedFilledPrintedOrExported)
{
    runWithDefaultGroup(
        [](Rank const& /*rank*/)
        {
            BufferManager const manager;
            auto const tensor = std::make_shared<MulticastTensor>(Shape{1, {8}}, DataType::kUINT8, kBoth);
            manager.setMem(*tensor->getTensorView(ViewType::kUNICAST), 3);
            Bytes bytes(8);
            for (auto const type : {ViewType::kMULTICAST, ViewType::kIPC_LIST})
            {
                auto const whole = tensor->getTensorView(type);
                for (auto const& view : {whole, ITensor::SharedPtr{ITensor::slice(whole, 0, 4)}})
                {
                    EXPECT_THROW_WITH(manager.setZero(*view), Error, "unicast");
                    EXPECT_THROW_WITH(manager.copy(bytes.data(), *view), Error, "unicast");
                    EXPECT_THROW_WITH(manager.copy(*view, bytes.data()), Error, "unicast");
                    EXPECT_THROW_WITH(TensorRef::of(*view), Error, "unicast");
                    EXPECT_THROW_WITH(std::ostringstream{} << *view, Error, "unicast");
                    EXPECT_THROW_WITH(shareTensor(view), Error, "unicast");
                }
            }
            manager.copy(*tensor, bytes.data());
            EXPECT_EQ(bytes, Bytes(8, 3));
        });
}

TEST(IpcNvls, AHandleAndItsTypedOwnerGiveTheThreeAddresses)
{
    runWithDefaultGroup(
        [](Rank const& rank)
        {
            EXPECT_TRUE(!onStandIn() || ipcNvlsSupported());
            auto* const handle = ipcNvlsAllocate(100, kBoth);
            EXPECT_EQ(handle->size, 4096U);
            EXPECT_EQ(handle->ipc_uc_ptrs.at(rank.index), handle->uc_ptr);
            EXPECT_TRUE(!onStandIn() || handle->hasMulticast());
            ipcNvlsFree(handle);
            EXPECT_THROW_WITH(ipcNvlsFree(handle), Error, "not a live handle");
            ipcNvlsFree(nullptr);

            DeviceAllocationNvls<double> owner;
            EXPECT_TRUE(owner.getUnicastPointer() == nullptr && owner.getCapacity() == 0);
            owner.reset(1000, kBoth);
            EXPECT_EQ(owner.getCapacity(), 1024U);
            EXPECT_TRUE(!onStandIn() || owner.getMulticastPointer() != nullptr);
            writeBytes(owner.getUnicastPointer(), 1 + rank.index, 8000);
            rank.meet();
            EXPECT_EQ(readBytes(owner.getIpcUnicastPointers()[1], 8000), Bytes(8000, 2));
            EXPECT_THROW_WITH(owner.reset(SIZE_MAX / 2, kBoth), Error, "overflow");
            owner.free();
            EXPECT_EQ(owner.getIpcUnicastPointers(), nullptr);
        });
}

} // namespace
} // namespace tensorhold::test
