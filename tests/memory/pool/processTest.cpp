// Fork, exit and the address space.

#include "memory/pool/fixtures.h"
#include "support/child.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/group/shareable.h"
#include "tensorhold/runtime/bufferManager.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>

namespace tensorhold::test
{
namespace
{

TEST(PoolAddresses, AreReservedInSmallerPiecesWhenScarce)
{
    SKIP_UNLESS_STAND_IN("it fails a driver call");
    DevicePool pool;
    InjectedFault const fault{1, "cuMemAddressReserve", CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_TRUE(holds(filled(take(pool, kLarge), 1, {}), 1));
}

TEST(PoolFork, AChildIsRefusedAndLeavesTheParentsPagesAlone)
{
    for (auto const pages : {PageKind::kGPU, PageKind::kHOST})
    {
        std::optional<DevicePool> pool{PoolOptions{.pages = pages}};
        auto const block = take(*pool, kSmall);
        pages == PageKind::kGPU ? fill(block, 1, {}) : static_cast<void>(std::memset(block.data, 1, kSmall));
        auto hold = pool->hold(block.data);
        pool->free(pool->allocate(kSmall));
        synchronize({});

        EXPECT_TRUE(succeedsInAChild(
            [&]
            {
                bool const refused = throwsWith<Error>([&] { return pool->allocate(kSmall); }, {"forked", "spawn"})
                    && throwsWith<Error>([&] { pool->trim(); }, {"forked"});
                // The child's destructors do these.
                hold.reset();
                pool->free(block.data);
                pool.reset();
                return refused;
            }));

        EXPECT_TRUE(pages == PageKind::kGPU ? holds(block, 1) : *static_cast<char*>(block.data) == 1);
        hold.reset();
        pool->free(block.data);
        EXPECT_TRUE(trimsToNothing(*pool));
    }
}

TEST(PoolFork, AChildCanMakeAHostPoolOfItsOwn)
{
    DevicePool const parents{{.pages = PageKind::kHOST}};
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            DevicePool pool{{.pages = PageKind::kHOST}};
            pool.free(std::memset(pool.allocate(kSmall), 1, kSmall));
            return static_cast<bool>(trimsToNothing(pool));
        }));
}

TEST(PoolOnTheHost, IsNotBoundByALimitOnFileSizes)
{
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            rlimit const limit{kLarge, kLarge};
            DevicePool pool{{.pages = PageKind::kHOST}};
            return setrlimit(RLIMIT_FSIZE, &limit) == 0 && pool.allocate(4 * kLarge) != nullptr;
        }));
}

TEST(SharedHostMemory, ALimitOnFileSizesGivesAnErrorAndNoSignal)
{
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            rlimit const limit{kLarge, kLarge};
            return setrlimit(RLIMIT_FSIZE, &limit) == 0
                && throwsWith<Error>([] { return detail::allocateShareable(-1, 4 * kLarge); }, {"ulimit -f"});
        }));
}

//! Made before the library loads the driver, so destroyed after the driver has shut down.
struct Statics
{
    ~Statics()
    {
        for (auto const& [block, used] : blocks)
        {
            pool->free(block, used);
        }
    }

    std::optional<DevicePool> pool;
    std::optional<CudaStream> stream;
    std::vector<std::pair<void*, StreamRef>> blocks;
    DevicePool::Hold hold;
    std::vector<IBuffer::UniquePtr> buffers;
} gStatics;

[[noreturn]] void exitWithLiveStatics()
{
    auto& pool = gStatics.pool.emplace();
    auto const& stream = gStatics.stream.emplace();
    for (auto const used : {StreamRef{}, StreamRef{stream}, StreamRef{stream.get()}})
    {
        pool.free(pool.allocate(kLarge, used), used);
        gStatics.blocks.emplace_back(pool.allocate(kSmall, used), used);
        gStatics.blocks.emplace_back(pool.allocate(kLarge, used), used);
        pool.recordStream(gStatics.blocks.back().first, stream);
    }
    gStatics.hold = pool.hold(gStatics.blocks.back().first);
    gStatics.buffers.push_back(BufferManager{}.gpu(kSmall));
    gStatics.buffers.push_back(BufferManager{std::make_shared<CudaStream>()}.gpu(kLarge));
    std::exit(EXIT_SUCCESS);
}

TEST(PoolDeathTest, StaticPoolsAndBuffersAreQuietAtExit)
{
    EXPECT_EXIT(exitWithLiveStatics(), testing::ExitedWithCode(EXIT_SUCCESS), "^$");
}

} // namespace
} // namespace tensorhold::test
