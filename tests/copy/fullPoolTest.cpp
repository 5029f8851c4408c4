// An engine gives its KV cache all the memory that is left, and goes on copying.

#include "copy/region.h"
#include "tensorhold/memory/devicePool.h"

namespace tensorhold::test
{
namespace
{

class WithFullPool : public WithCopyStream
{
protected:
    WithFullPool()
    {
        mPool.setLimit(0);
    }

    ~WithFullPool() override
    {
        mPool.setLimit(mLimit);
    }

    Region gpu{Place::kGPU_SYNC, kMiB};
    TensorRef matrix = gpu.tensor(DataType::kFLOAT, dims({512, 512}));

private:
    DevicePool& mPool = DevicePool::forDevice(0);
    std::size_t mLimit = mPool.getLimit();
};

TEST_F(WithFullPool, BandsOfOneMatrixAreCopiedOntoEachOther)
{
    EXPECT_TRUE(copiesLikeALoop(gpu, matrix.narrow(1, 0, 256), gpu, matrix.narrow(1, 256, 256), stream));
    EXPECT_TRUE(copiesLikeALoop(gpu, matrix.narrow(1, 300, 99).flip(0), gpu, matrix.narrow(1, 201, 99), stream));
    EXPECT_THROW(copy(matrix.narrow(1, 0, 256), matrix.narrow(1, 255, 256), stream), OutOfMemory);
}

TEST_F(WithFullPool, PageableMemoryIsCopiedToAndFromStrides)
{
    Region host{Place::kCPU, kMiB};
    auto const dense = host.tensor(DataType::kFLOAT, dims({512, 300}));
    for (auto const& strided : {matrix.narrow(1, 7, 300), matrix.narrow(0, 7, 300).permute({1, 0})})
    {
        host.scramble();
        EXPECT_TRUE(copiesLikeALoop(host, dense, gpu, strided, stream));
        host.scramble();
        EXPECT_TRUE(copiesLikeALoop(gpu, strided, host, dense, stream));
    }
}

} // namespace
} // namespace tensorhold::test
