#include "memory/residency/sleepingTag.h"

#include "internal/fixtures.h"
#include "memory/residency/pageIn.h"
#include "memory/residency/pageOut.h"
#include "memory/residency/paging.h"
#include "tensorhold/memory/sparseMemory.h"

namespace tensorhold::detail::pool
{
namespace
{

//! A tag with three runs of one page, which is about to sleep with its contents dropped.
class SleepingTagTest : public testing::Test
{
protected:
    SleepingTagTest()
    {
        TagScope const scope{name, {.isSleepable = true}};
        for (int run = 0; run < 3; ++run)
        {
            memories.emplace_back(kPage, pool).commit(std::array{ByteRange{0, kPage}});
            test::fillDevice(memories.back().data(), 1, kPage, {});
        }
        std::ranges::sort(memories, {}, &SparseMemory::data);
        sleeping.emplace(findTag("test", name));
        EXPECT_EQ(sleeping->prepareSleep({}, "sleep"), 3 * kPage);
        inPools = sleeping->listPages();
    }

    [[nodiscard]] SleepingPages& getPages() const
    {
        return *inPools.pages.at(0);
    }

    //! Wakes the tag, and returns the first byte of each run.
    std::vector<int> wakeAndRead()
    {
        sleeping->completeWake(inPools, runPaging({.operation = "wake", .coming = inPools.pages}, {}), std::nullopt);
        sleeping.reset();
        pool.validate();
        std::vector<int> bytes;
        std::ranges::transform(memories, std::back_inserter(bytes),
            [](SparseMemory const& memory) { return test::readDevice(memory.data(), 1).front(); });
        return bytes;
    }

    std::string const name = testing::UnitTest::GetInstance()->current_test_info()->name();
    DevicePool pool;
    std::vector<SparseMemory> memories;
    std::optional<SleepingTag> sleeping;
    SleepingTag::InPools inPools;
};

TEST_F(SleepingTagTest, ASleepThatStopsHalfWayRestoresOnlyThePagesThatWereReleased)
{
    PageOut out{getPages()};
    EXPECT_EQ(out.advance(), 0U);
    EXPECT_EQ(out.advance(), kPage);
    EXPECT_EQ(getPages().releaseEvicted(), kPage);
    EXPECT_EQ(out.advance(), kPage);
    EXPECT_FALSE(out.isDone());
    sleeping->validate();
    sleeping->evictAgain();
    sleeping->validate();
    EXPECT_EQ(pool.getStats().reservedBytes, 2 * kPage);
    EXPECT_EQ(wakeAndRead(), (std::vector{0, 1, 1}));
    EXPECT_FALSE(tagOf(findTag("test", name)).isAsleep);
}

TEST_F(SleepingTagTest, PagesComeInOnlyAsFarAsIsAllowed)
{
    EXPECT_TRUE(runPaging({"sleep", inPools.pages}, {}).empty());
    EXPECT_EQ(pool.getStats().reservedBytes, 3 * kPage);
    sleeping->completeSleep();
    {
        PageIn in{getPages(), 0};
        EXPECT_EQ(in.tryAdvance(), 0U);
        in.allow(kPage + 1);
        EXPECT_EQ(in.tryAdvance(), kPage);
        EXPECT_EQ(in.tryAdvance(), 0U);
        EXPECT_EQ(getPages().countMissingBytes(), 2 * kPage);
    }
    sleeping->evictAgain();
    EXPECT_EQ(pool.getStats().reservedBytes, 0U);
    EXPECT_EQ(wakeAndRead(), (std::vector{0, 0, 0}));
}

TEST_F(SleepingTagTest, ValidateNoticesAPageThatWentWithoutBeingSaved)
{
    auto const [addresses, reservation] = getPages().getRuns().back();
    reservation->evict(addresses);
    reservation->releaseEvicted(addresses);
    EXPECT_THROW_WITH(sleeping->validate(), Error, "keep their memory");
    reservation->restore(addresses);
    sleeping->validate();
}

} // namespace
} // namespace tensorhold::detail::pool
