#include "memory/pool/fixtures.h"
#include "support/expect.h"
#include "support/standIn.h"

#include <cstdlib>
#include <optional>

namespace tensorhold::test
{
namespace
{

class PoolLimit : public testing::TestWithParam<PageKind>
{
protected:
    static constexpr std::size_t kLimit = 4 * kLarge;

    DevicePool pool{{.pages = GetParam(), .limit = kLimit}};
};

INSTANTIATE_TEST_SUITE_P(, PoolLimit, testing::Values(PageKind::kGPU, PageKind::kHOST),
    [](auto const& test) { return test.param == PageKind::kGPU ? "Gpu" : "Host"; });

TEST_P(PoolLimit, CanBeUsedToTheLastByte)
{
    EXPECT_EQ(pool.getLimit(), kLimit);
    EXPECT_NE(pool.allocate(kLimit), nullptr);
    EXPECT_THROW(static_cast<void>(pool.allocate(1)), OutOfMemory);
    EXPECT_EQ(pool.getStats().peakReservedBytes, kLimit);
}

TEST_P(PoolLimit, ARequestAboveItNamesBothNumbers)
{
    EXPECT_THROW_WITH(pool.allocate(kLimit + 1), OutOfMemory, "16777217 bytes", "limit is 16777216 bytes");
    EXPECT_EQ(pool.getStats().peakReservedBytes, 0U);
}

TEST_P(PoolLimit, ARefusalSaysWhatIsLiveAndTheNextRequestThatFitsSucceeds)
{
    auto* const block = pool.allocate(3 * kLarge);
    EXPECT_THROW_WITH(pool.allocate(2 * kLarge), OutOfMemory, "8388608 bytes", "12.00 MiB live", "16777216 bytes");
    EXPECT_EQ(pool.getStats().allocations, 1U);
    pool.free(pool.allocate(kLarge));
    pool.free(block);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolLimit, SizesThatWouldOverflowAreOutOfMemory)
{
    pool.setLimit(PoolOptions::kNoLimit);
    pool.free(pool.allocate(kSmall));
    for (auto const bytes : {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX / 2 + 1, std::size_t{1} << 46})
    {
        EXPECT_THROW_WITH(pool.allocate(bytes), OutOfMemory, std::to_string(bytes));
    }
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST_P(PoolLimit, IsNeverPassedWhenItIsNoMultipleOfAPage)
{
    for (auto const limit : {std::size_t{0}, kMiB, 7 * kMiB + 1})
    {
        pool.setLimit(limit);
        EXPECT_THROW(
            while (true) { static_cast<void>(pool.allocate(kMiB)); }, OutOfMemory);
        EXPECT_LE(pool.getStats().peakReservedBytes, limit);
        pool.validate();
    }
    EXPECT_GT(pool.getStats().liveBytes, 0U);
}

TEST_P(PoolLimit, LoweringItTrimsAndRaisingItLetsThePoolGrow)
{
    pool.free(pool.allocate(kLimit));
    pool.setLimit(kLarge);
    EXPECT_EQ(pool.getLimit(), kLarge);
    EXPECT_LE(pool.getStats().reservedBytes, kLarge);
    EXPECT_THROW(static_cast<void>(pool.allocate(2 * kLarge)), OutOfMemory);
    pool.setLimit(2 * kLimit);
    EXPECT_NE(pool.allocate(2 * kLimit), nullptr);
}

TEST_P(PoolLimit, BelowTheLiveBytesItKeepsThemAndStopsGrowth)
{
    auto* const block = pool.allocate(2 * kLarge);
    pool.setLimit(kLarge);
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kLarge);
    EXPECT_THROW(static_cast<void>(pool.allocate(kSmall)), OutOfMemory);
    pool.free(block);
    pool.free(pool.allocate(kSmall));
    EXPECT_TRUE(trimsToNothing(pool));
}

class LimitVariable : public testing::Test
{
protected:
    static constexpr char const* kName = "TENSORHOLD_LIMIT";

    void SetUp() override
    {
        if (char const* const value = std::getenv(kName))
        {
            mSaved = value;
        }
    }

    void TearDown() override
    {
        static_cast<void>(mSaved ? setenv(kName, mSaved->c_str(), 1) : unsetenv(kName));
    }

    static std::size_t limitWith(char const* value, std::optional<std::size_t> option = {})
    {
        setenv(kName, value, 1);
        return DevicePool{{.limit = option}}.getLimit();
    }

private:
    std::optional<std::string> mSaved;
};

TEST_F(LimitVariable, SetsTheLimitUnlessTheOptionsDo)
{
    EXPECT_EQ(limitWith("12MiB"), 12 * kMiB);
    EXPECT_EQ(limitWith("4096"), 4096U);
    EXPECT_EQ(limitWith("12MiB", kGiB), kGiB);
    EXPECT_EQ(limitWith("plenty", kGiB), kGiB);
}

TEST_F(LimitVariable, EmptyOrAbsentMeansNoLimit)
{
    EXPECT_EQ(limitWith(""), PoolOptions::kNoLimit);
    unsetenv(kName);
    EXPECT_EQ(DevicePool{}.getLimit(), PoolOptions::kNoLimit);
}

TEST_F(LimitVariable, ABadValueIsNamed)
{
    for (char const* const value : {"plenty", "-1", "12 parsecs", "99999999999999999999999GiB"})
    {
        EXPECT_THROW_WITH(limitWith(value), Error, kName, value);
    }
}

TEST(FullDevice, IsOutOfMemoryAndLeavesNoPageBehind)
{
    SKIP_UNLESS_STAND_IN("it shrinks a device");
    AlteredDevice const small{{.freeBytes = 4 * kLarge}};
    DevicePool pool{{.device = small.device()}};
    auto* const block = pool.allocate(3 * kLarge);
    auto const before = liveObjects();
    EXPECT_THROW_WITH(pool.allocate(2 * kLarge), OutOfMemory, "8388608 bytes", "12.00 MiB live",
        "device " + std::to_string(small.device()) + " has room for 16777216 bytes");
    EXPECT_EQ(liveObjects().pageBytes, before.pageBytes);
    pool.free(pool.allocate(kLarge));
    pool.free(block);
    EXPECT_TRUE(trimsToNothing(pool));
}

TEST(FullDevice, MakesThePoolMovePages)
{
    SKIP_UNLESS_STAND_IN("it shrinks a device");
    AlteredDevice const small{{.freeBytes = Checkerboard::kLimit}};
    DevicePool pool{{.device = small.device()}};
    Checkerboard const board{pool, {}};
    board.freeHoles(pool, {});
    EXPECT_NE(pool.allocate(Checkerboard::kJoined), nullptr);
    EXPECT_GT(pool.getStats().pagesMoved, 0U);
    pool.validate();
}

TEST(FullDevice, ServesThePoolAgainOnceOthersLetGo)
{
    SKIP_UNLESS_STAND_IN("it shrinks a device");
    AlteredDevice const small{{.freeBytes = 4 * kLarge}};
    DevicePool pool{{.device = small.device()}};
    {
        DevicePool rival{{.device = small.device()}};
        static_cast<void>(rival.allocate(3 * kLarge));
        EXPECT_THROW(static_cast<void>(pool.allocate(2 * kLarge)), OutOfMemory);
    }
    EXPECT_NE(pool.allocate(4 * kLarge), nullptr);
}

} // namespace
} // namespace tensorhold::test
