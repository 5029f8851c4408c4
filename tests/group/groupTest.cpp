// Meeting, domains and the sockets.

#include "group/world.h"
#include "support/child.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

namespace tensorhold::test
{
namespace
{

TEST(Group, SplitsIntoADomainForEachHost)
{
    runRanks(5,
        [](Rank const& rank)
        {
            setenv("TENSORHOLD_HOST_ID", rank.index % 2 == 0 ? "even" : "odd", 1);
            auto const group = rank.join({.memory = MemoryType::kCPU, .host = rank.index == 4 ? "alone" : ""});
            std::vector<std::set<int>> const domains{{0, 2}, {1, 3}, {0, 2}, {1, 3}, {4}};
            EXPECT_EQ(group.getDomain(), domains[rank.index]);
            EXPECT_EQ(std::tuple(group.getRank(), group.getSize(), group.getDevice()), std::tuple(rank.index, 5, -1));
            EXPECT_FALSE(group.sharesGpu());
            EXPECT_THROW_WITH(MulticastBuffer(DataType::kUINT8, {0, 1, 2, 3, 4}, group), Error, "another host");
            if (rank.index != 4)
            {
                MulticastBuffer buffer{1, DataType::kUINT8, group.getDomain(), group};
                writeBytes(buffer.data(), rank.index, 1);
                group.barrier();
                EXPECT_EQ(readBytes(buffer.getPeers()[1], 1), Bytes(1, 2 + rank.index % 2));
            }
            group.close();
        });
}

TEST(Group, AllRanksLearnOfOneThatCannotJoin)
{
    runRanks(3,
        [](Rank const& rank)
        {
            auto const oddOne
                = [&](GroupOptions const& options) { return rank.join(rank.index == 2 ? options : kOnHost); };
            EXPECT_THROW_WITH(oddOne({.memory = MemoryType::kPINNED}), Error, "rank 2", "'meet'", "kCPU");
            EXPECT_THROW_WITH(oddOne({.device = 99}), Error, "rank 2", "99");
            EXPECT_THROW_WITH(oddOne({}), Error, "rank 2", "differ in their memory");
            EXPECT_THROW_WITH(
                oddOne({.memory = MemoryType::kCPU, .multicast = MulticastPolicy::kOFF}), Error, "multicast mode");
            EXPECT_THROW_WITH(oddOne({.memory = MemoryType::kCPU, .arenaBytes = 1}), Error, "arena size");
            EXPECT_THROW_WITH(oddOne({.memory = MemoryType::kCPU, .host = std::string(200, 'x')}), Error, "200");
            EXPECT_THROW_WITH(Group(rank.index / 2, 3, rank.allGather(), kOnHost), Error, "place 1", "rank 0 of 3");
            rank.join(kOnHost).close();
        });
}

TEST(Group, RefusesArgumentsThatCannotWork)
{
    runRanks(1,
        [](Rank const& rank)
        {
            EXPECT_THROW_WITH(Group(2, 2, rank.allGather()), Error, "no rank 2 among 2");
            EXPECT_THROW_WITH(Group(0, 1, nullptr), Error, "empty");
            EXPECT_THROW_WITH(rank.join({.memory = MemoryType::kCPU, .timeout = 0ms}), Error, "0 ms");
            EXPECT_THROW_WITH(Group(
                                  0, 1, [](auto...) {}, kOnHost),
                Error, "check the all-gather");
            EXPECT_THROW_WITH(Group::getDefault(), Error, "Group::setDefault");
            EXPECT_THROW_WITH(MulticastBuffer(DataType::kFLOAT, {0, 1}), Error, "Group::setDefault");
        });
}

TEST(Group, CallsOutOfOrderBreakItOnEveryRank)
{
    runRanks(3,
        [](Rank const& rank)
        {
            auto group = rank.join(kOnHost);
            auto const allocate = [&](std::set<int> const& ranks) {
                MulticastBuffer{1, DataType::kUINT8, ranks, group};
            };
            EXPECT_THROW_WITH(rank.index == 1 ? group.barrier() : allocate({0, 1, 2}), Error, "one order");
            EXPECT_THROW_WITH(group.barrier(), Error, "broken", "one order");
            EXPECT_THROW_WITH(group.close(), Error, "broken");
            group.close();

            group = rank.join(kOnHost);
            EXPECT_THROW_WITH(allocate(rank.index == 0 ? std::set{0, 1} : std::set{0, 1, 2}), Error, "names others");
        });
}

TEST(Group, ADestructorWaitsForNoPeerAndATensorOutlivesIt)
{
    for (auto const memory : kBothMemories)
    {
        runRanks(2,
            [memory](Rank const& rank)
            {
                std::optional group{rank.join({.memory = memory})};
                std::optional<MulticastBuffer> buffer{std::in_place, 64, DataType::kUINT8, std::set{0, 1}, *group};
                writeBytes(buffer->data(), 7 + rank.index, 64);
                if (rank.index == 0)
                {
                    buffer.reset();
                    group.reset();
                }
                rank.meet();
                if (rank.index == 1)
                {
                    EXPECT_THROW_WITH(group->barrier(), Error, "rank 0 has ended or left", "'barrier'");
                    group.reset();
                    EXPECT_EQ(readBytes(buffer->getPeers()[0], 64), Bytes(64, 7));
                }
            });
    }
}

TEST(Group, IsRefusedOnceClosedAndInAForkedChild)
{
    runRanks(2,
        [](Rank const& rank)
        {
            std::optional group{rank.join(kOnHost)};
            EXPECT_TRUE(succeedsInAChild(
                [&]
                {
                    bool const isRefused = throwsWith<Error>([&] { group->barrier(); }, {"forked"});
                    group->close();
                    group.reset();
                    return isRefused;
                }));
            group->close();
            EXPECT_THROW_WITH(group->barrier(), Error, "closed");
        });
}

TEST(Group, SeveralWorkAtOnceOnThreads)
{
    runRanks(3,
        [](Rank const& rank)
        {
            auto const work = [&](Group const& group, std::uint8_t byte)
            {
                for (int round = 0; round < 30; ++round)
                {
                    MulticastBuffer buffer{kMiB, DataType::kUINT8, group.getDomain(), group};
                    writeBytes(buffer.getPeers()[(rank.index + 1) % 3], byte + round, 64);
                    group.barrier();
                    EXPECT_EQ(readBytes(buffer.data(), 64), Bytes(64, byte + round));
                }
            };
            std::array const threads{
                std::jthread{work, rank.join(kOnHost), 1}, std::jthread{work, rank.join(kOnHost), 101}};
        });
}

TEST(Group, TwoHundredCyclesLeaveNothingBehind)
{
    for (auto const memory : kBothMemories)
    {
        runRanks(2,
            [memory](Rank const& rank)
            {
                std::optional<Holdings> before;
                for (int cycle = 0; cycle <= 200; ++cycle)
                {
                    {
                        auto const group = rank.join({.memory = memory});
                        MulticastBuffer const buffer{kKiB, DataType::kFLOAT, {0, 1}, group};
                        group.close();
                    }
                    before = before ? before : Holdings::now();
                }
                EXPECT_EQ(Holdings::now(), before);
                EXPECT_EQ(MemoryCounters::getInstance().getGpu() + MemoryCounters::getInstance().getCpu(), 0U);
            });
    }
}

//! The product's own socket, as the first rank's part of an all-gather names it.
int connectTo(std::span<std::byte const> gathered)
{
    std::string_view const text{reinterpret_cast<char const*>(gathered.data()), gathered.size()};
    std::string_view const name{text.data() + text.find("tensorhold-")};
    sockaddr_un address{AF_UNIX, {}};
    auto const length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
    auto const line = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    EXPECT_EQ(connect(line, reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(length)), 0);
    return line;
}

TEST(Group, ACallerWithTheWrongTokenGetsNothingAndHoldsUpNoOne)
{
    runRanks(2,
        [](Rank const& rank)
        {
            std::vector<int> lines;
            auto const withStrangers = [&](auto mine, auto all, auto timeout)
            {
                rank.allGather()(mine, all, timeout);
                // Silent, too short, and of the right length with the awaited rank.
                for (auto const& knock : {std::string{}, std::string{"x"}, std::string(16, 'x').append("\1\0\0\0", 4)})
                {
                    lines.push_back(connectTo(all));
                    EXPECT_TRUE(knock.empty() || send(lines.back(), knock.data(), knock.size(), 0) > 0);
                }
                rank.meet();
            };
            Group const group{rank.index, 2, withStrangers, kOnHost};
            MulticastBuffer const buffer{1, DataType::kUINT8, {0, 1}, group};
            for (auto const line : lines)
            {
                char byte{};
                EXPECT_LE(recv(line, &byte, 1, 0), 0);
            }
        });
}

TEST(Group, ARankOfAnotherUserIsRefused)
{
    if (geteuid() != 0)
    {
        GTEST_SKIP() << "needs root, to become another user";
    }
    World world{2,
        [](Rank const& rank)
        {
            ASSERT_EQ(seteuid(rank.index == 1 ? 65534 : 0), 0);
            EXPECT_THROW_WITH(rank.join({.memory = MemoryType::kCPU, .timeout = 300ms, .host = "one"}), Error, "rank 1",
                rank.index == 1 ? "another user" : "did not come");
        },
        false};
    EXPECT_TRUE(world.endsWell());
}

TEST(Group, MeetsInAFolderAndLeavesItEmpty)
{
    std::string folder = std::filesystem::temp_directory_path() / "socketsXXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    runRanks(2,
        [&](Rank const& rank)
        {
            setenv("TENSORHOLD_SOCKET_DIR", (folder + "/absent").c_str(), 1);
            EXPECT_THROW_WITH(rank.join(kOnHost), Error, "TENSORHOLD_SOCKET_DIR", "No such file");
            setenv("TENSORHOLD_SOCKET_DIR", (folder + std::string(90, '/')).append(90, 'x').c_str(), 1);
            EXPECT_THROW_WITH(rank.join(kOnHost), Error, "107 bytes");
            setenv("TENSORHOLD_SOCKET_DIR", folder.c_str(), 1);
            rank.join(kOnHost).close();
            auto const ticket = shareTensor(std::make_shared<ShareableHostTensor>(Shape{1, {4}}, DataType::kINT8));
            EXPECT_FALSE(std::filesystem::is_empty(folder));
            EXPECT_EQ(openShared(ticket).ref.getSize(), 4U);
        });
    EXPECT_EQ(rmdir(folder.c_str()), 0);
}

TEST(Group, ARankOutOfDescriptorsFailsAllAndTheGroupGoesOn)
{
    runRanks(3,
        [](Rank const& rank)
        {
            // An arena's end is among the things that the sanitizer has to see beforehand, as explained below.
            EXPECT_NE(MulticastBuffer(1, DataType::kUINT8, {0, 1, 2}, rank.join(kOnHost)).data(), nullptr);
            auto const group = rank.join(kOnHost);
            auto const before = Holdings::now();
            rlimit wide{};
            getrlimit(RLIMIT_NOFILE, &wide);
            // Room for the rank's own file and its copy, and for one of its peers' two.
            std::array const spare{dup(0), dup(0), dup(0)};
            rlimit const narrow{static_cast<rlim_t>(spare.back() + 1), wide.rlim_max};
            std::ranges::for_each(spare, close);
            // A sanitizer needs descriptors to look at a type for the first time.
            EXPECT_THROW(MulticastBuffer(1 + rank.index, DataType::kUINT8, {0, 1, 2}, group), Error);
            std::unique_ptr<std::exception> const seen = std::make_unique<Error>("as the base class too");
            EXPECT_STRNE(seen->what(), "");
            setrlimit(RLIMIT_NOFILE, rank.index == 1 ? &narrow : &wide);
            std::string message;
            try
            {
                MulticastBuffer{1, DataType::kUINT8, {0, 1, 2}, group};
            }
            catch (Error const& error)
            {
                setrlimit(RLIMIT_NOFILE, &wide);
                message = error.what();
            }
            EXPECT_TRUE(containsAll(message, {"rank 1", "'import'", "ulimit -n"}));
            EXPECT_EQ(Holdings::now(), before);
            EXPECT_NE(MulticastBuffer(1, DataType::kUINT8, {0, 1, 2}, group).data(), nullptr);
        });
}

} // namespace
} // namespace tensorhold::test
