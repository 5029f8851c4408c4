// A pool that runs short drops other libraries' owners. Their deleters may wait for Python's lock, and so for any other
// thread that uses the pool.

#include "support/gpu.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/detail/interop/framework/pinnedCache.h"
#include "tensorhold/interop/handover.h"
#include "tensorhold/memory/memoryPool.h"
#include "tensorhold/memory/pinned.h"

#include <future>

namespace tensorhold::test
{
namespace
{

class KeptOwner : public testing::Test
{
protected:
    //! Keeps an owner whose deleter waits for another thread to run `action`.
    void keepOneThatWaitsFor(std::function<void()> const& action)
    {
        auto const deleter = [this, action](void const* /*null*/)
        {
            mOther = std::async(std::launch::async, action);
            mWasInTime = mOther.wait_for(std::chrono::seconds{5}) == std::future_status::ready;
        };
        keepUntilIdle(std::shared_ptr<void const>{nullptr, deleter}, 0);
    }

    void expectItWasDroppedInTime()
    {
        EXPECT_TRUE(mWasInTime);
        releaseKept(true);
        mOther.get();
    }

private:
    std::future<void> mOther;
    bool mWasInTime{};
};

TEST_F(KeptOwner, IsDroppedOutsideTheLocksOfAGpuMemoryPool)
{
    MemoryPool<CudaAllocator> pool{kMiB};
    keepOneThatWaitsFor([&pool] { pool.trim(); });
    EXPECT_THROW(static_cast<void>(pool.allocate(4096 * kGiB)), OutOfMemory);
    expectItWasDroppedInTime();
}

TEST_F(KeptOwner, GivesItsBlockBackWhenAPinnedPoolOrThePinnedCacheMeetsTheLimit)
{
    auto const expectRoom = [this](auto const& allocate, auto const& free)
    {
        auto const limit = getPinnedLimit();
        trimPinned();
        setPinnedLimit(getPinnedStats().bytes + 4 * kMiB);
        keepOneThatWaitsFor(
            [&, block = allocate()]
            {
                EXPECT_THROW(allocate(), OutOfMemory); // This takes the lock of the pool's growth.
                free(block);
            });
        EXPECT_NO_THROW(free(allocate()));
        expectItWasDroppedInTime();
        setPinnedLimit(limit);
    };
    {
        detail::framework::PinnedCache cache;
        expectRoom([&] { return cache.allocate(4 * kMiB).address; }, [&](void* block) { cache.free(block); });
    }
    MemoryPool<PinnedAllocator> pool{kMiB};
    expectRoom([&] { return pool.allocate(4 * kMiB); }, [&](void* block) { pool.deallocate(block, 4 * kMiB); });
}

} // namespace
} // namespace tensorhold::test
