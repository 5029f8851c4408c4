#include "support/expect.h"
#include "tensorhold/tensorhold.h"

#include <sstream>
#include <vector>

namespace tensorhold::test
{
namespace
{

TEST(BufferManagerWithoutGpu, AllocatesFillsCopiesAndPrintsHostMemory)
{
    BufferManager const manager;
    ITensor::SharedPtr const tensor = BufferManager::cpu(ITensor::makeShape({2, 2}), DataType::kINT32);
    manager.setZero(*tensor);
    std::vector const row{3, 4};
    manager.copy(row.data(), *ITensor::slice(tensor, 1));
    std::ostringstream text;
    text << *manager.copyFrom(*tensor, MemoryType::kCPU);
    EXPECT_EQ(text.str(), "shape: (2, 2)\nvals: \ni=0: (0, 0)\ni=1: (3, 4)\n");
}

TEST(BufferManagerWithoutGpu, SaysWhyOtherMemoryCannotBeHad)
{
    BufferManager const manager;
    for (auto const type : {MemoryType::kGPU, MemoryType::kPINNED, MemoryType::kUVM, MemoryType::kPINNEDPOOL})
    {
        EXPECT_THROW_WITH(manager.allocate(type, 1), Error, "BufferManager::", "no GPU is available", "driver");
        EXPECT_THROW_WITH(manager.emptyTensor(type), Error, "no GPU is available");
    }
    EXPECT_THROW_WITH(BufferManager::gpuSync(1), Error, "BufferManager::gpuSync", "no GPU is available");
    EXPECT_THROW_WITH(manager.getStream(), Error, "no GPU is available");
    EXPECT_EQ(manager.allocate(MemoryType::kCPU, 1)->getSize(), 1U);
}

TEST(BufferManagerWithoutGpu, HasAnEmptyPool)
{
    BufferManager const manager;
    manager.memoryPoolTrimTo(0);
    EXPECT_EQ(manager.memoryPoolReserved(), 0U);
    EXPECT_EQ(manager.memoryPoolUsed(), 0U);
    EXPECT_EQ(manager.memoryPoolFree(), 0U);
}

TEST(AllocatorsWithoutGpu, ServeHostMemoryAndSayWhyNoOther)
{
    MemoryPool<HostAllocator> pool{1024};
    auto* const block = pool.allocate(1);
    EXPECT_EQ(getPointerInfo(block).type, MemoryType::kCPU);
    EXPECT_EQ(getPointerInfo(block).device, -1);
    pool.deallocate(block, 1);
    pool.trim();
    EXPECT_EQ(pool.getReservedSize(), 0U);
    EXPECT_THROW_WITH(PinnedPoolAllocator{}.allocate(1), Error, "PinnedAllocator", "no GPU is available");
    EXPECT_THROW_WITH(UVMAllocator{}.allocate(1), Error, "no GPU is available");
    EXPECT_FALSE(CudaMemPool::supportsMemoryPool(0));
    EXPECT_EQ(CudaMemPool::getPrimaryPoolForDevice(0), nullptr);
}

TEST(BufferManagerWithoutDriver, WritesNoHalfOfAByteThatAViewShares)
{
    BufferManager const manager;
    IBuffer::SharedPtr const odd = BufferManager::cpu(3, DataType::kINT4);
    IBuffer::SharedPtr const even = BufferManager::cpu(4, DataType::kINT4);
    manager.setMem(*even, 0x77);
    manager.setZero(*IBuffer::view(odd));
    EXPECT_THROW_WITH(manager.setZero(*IBuffer::slice(even, 0, 3)), Error, "3 elements", "inside a byte");
    EXPECT_THROW_WITH(manager.copy(*odd, *IBuffer::slice(even, 0, 3)), Error, "3 elements", "inside a byte");
    EXPECT_EQ(static_cast<std::uint8_t const*>(even->data())[1], 0x77);
}

} // namespace
} // namespace tensorhold::test
