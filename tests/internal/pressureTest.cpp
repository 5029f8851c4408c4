#include "memory/runtime/pressure.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

//! A registration lasts for the process, so these answer only to a device that no other test names.
class PressureTest : public testing::Test
{
protected:
    static constexpr Shortage kShortage{MemoryType::kCPU, 1234};

    PressureTest()
    {
        static std::once_flag isRegistered;
        std::call_once(isRegistered,
            []
            {
                Pressure::add(Pressure::Stage::kPOOLS, std::bind_front(relieve, 'p'));
                Pressure::add(Pressure::Stage::kCACHES, std::bind_front(relieve, 'c'));
            });
        calls.clear();
        hasRoom = true;
    }

    static bool relieve(char name, Shortage const& shortage)
    {
        if (shortage.device != kShortage.device)
        {
            return false;
        }
        calls += name;
        EXPECT_FALSE(Pressure::makeRoom(shortage)) << "a relief must not be entered again";
        return hasRoom;
    }

    static inline std::string calls;
    static inline bool hasRoom;
};

TEST_F(PressureTest, RunsTheStagesInOrderUpToTheLastAsked)
{
    EXPECT_TRUE(Pressure::makeRoom(kShortage, Pressure::Stage::kCACHES));
    EXPECT_TRUE(Pressure::makeRoom(kShortage));
    EXPECT_EQ(calls, "ccp");
}

TEST_F(PressureTest, MakesNoRoomUntilTheOutermostPauseEnds)
{
    {
        Pressure::Pause const outer;
        {
            Pressure::Pause const inner;
        }
        EXPECT_FALSE(Pressure::makeRoom(kShortage));
    }
    EXPECT_TRUE(Pressure::makeRoom(kShortage));
    EXPECT_EQ(calls, "cp");
}

TEST_F(PressureTest, RetriesOnceAndOnlyIfRoomWasMade)
{
    auto const take = []
    {
        calls += '!';
        fail<OutOfMemory>("full");
    };
    EXPECT_THROW_WITH(Pressure::retryIfShort(kShortage, take), OutOfMemory, "full");
    hasRoom = false;
    EXPECT_THROW_WITH(Pressure::retryIfShort(kShortage, take), OutOfMemory, "full");
    EXPECT_EQ(calls, "!cp!!cp");
}

} // namespace
} // namespace tensorhold::detail::pool
