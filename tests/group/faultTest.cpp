// Every step of the protocol, on every rank, with a driver error, a kill and a stop.

#include "group/world.h"
#include "support/blockedStream.h"
#include "support/internal.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include <csignal>
#include <deque>

namespace
{

//! The message at which this process gets gSignal, counting from 1.
std::atomic<int> gCountdown{0};
int gSignal = 0;
//! If not empty, only the messages of this step count.
std::string_view gStep;

} // namespace

//! The library's calls come here first, so a rank can be made to fall between any two messages.
extern "C" ssize_t sendmsg(int socket, msghdr const* message, int flags)
{
    static auto* const next = reinterpret_cast<decltype(&sendmsg)>(dlsym(RTLD_NEXT, "sendmsg"));
    std::string_view const bytes{static_cast<char const*>(message->msg_iov->iov_base), message->msg_iov->iov_len};
    if (bytes.find(gStep) != std::string_view::npos && --gCountdown == 0)
    {
        std::raise(gSignal);
    }
    return next(socket, message, flags);
}

namespace tensorhold::test
{
namespace
{

constexpr int kRanks = 3;

struct Outcome
{
    std::string error;
    std::string multicastProblem;
};

//! A group's whole life, which must leave nothing behind unless a call that gives something back has failed.
Outcome live(Rank const& rank, GroupOptions const& options, InjectedFault* fault = nullptr)
{
    auto const before = Holdings::now();
    Outcome outcome;
    try
    {
        Group const group{rank.index, rank.size, rank.allGather(), options};
        outcome.multicastProblem
            = MulticastBuffer{kKiB, DataType::kUINT8, group.getDomain(), group}.getMulticastProblem();
        group.barrier();
        group.close();
    }
    catch (Error const& error)
    {
        outcome.error = error.what();
    }
    if (fault != nullptr)
    {
        fault->disarm();
        trimPinned(); // Retries a release whose wait has failed.
    }
    if (fault != nullptr && fault->hitRelease())
    {
        static_cast<void>(takeViolations());
        return outcome;
    }
    EXPECT_EQ(Holdings::now(), before);
    return outcome;
}

GroupOptions optionsFor(Rank const& rank, MemoryType memory)
{
    if (memory == MemoryType::kGPU)
    {
        rank.takeGpu();
    }
    return {.memory = memory, .arenaBytes = kKiB};
}

std::string nameOf(int rank)
{
    return "rank " + std::to_string(rank);
}

TEST(GroupFaults, ADriverErrorAnywhereGivesEveryRankTheSameVerdict)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    runRanks(kRanks,
        [](Rank const& rank)
        {
            setLogLevel(LogLevel::kOFF);
            auto const options = optionsFor(rank, MemoryType::kGPU);
            EXPECT_EQ(live(rank, options).error, "");
            std::set<std::string> failed;
            // Calls that only switch the context or capture mode surround each of the others, and fail with it.
            for (auto const* const function :
                {"cuDeviceGetUuid", "cuDeviceCanAccessPeer", "cuDeviceGetP2PAttribute", "cuMemGetAllocationGranularity",
                    "cuMulticastGetGranularity", "cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess",
                    "cuStreamCreateWithPriority", "cuMemsetD8Async", "cuStreamSynchronize",
                    "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMulticastCreate",
                    "cuMulticastAddDevice", "cuMulticastBindMem", "cuMemcpyAsync", "cuLaunchKernel", "cuCtxRecordEvent",
                    "cuMulticastUnbind", "cuMemUnmap", "cuMemRelease", "cuMemAddressFree"})
            {
                for (int victim = 0; victim < kRanks; ++victim)
                {
                    for (std::size_t nth = 1;; ++nth)
                    {
                        SCOPED_TRACE(testing::Message{} << "call " << nth << " of " << function << " on " << victim);
                        InjectedFault fault{rank.index == victim ? nth : 0, function, CUDA_ERROR_SYSTEM_NOT_READY};
                        auto const outcome = live(rank, options, &fault);
                        auto const verdict = outcome.error + outcome.multicastProblem;
                        EXPECT_EQ(verdict, rank.broadcast(victim, verdict));
                        if (rank.broadcast(victim, fault.function()).empty())
                        {
                            EXPECT_EQ(verdict, "");
                            break;
                        }
                        failed.insert(function);
                        if (!verdict.empty())
                        {
                            EXPECT_TRUE(containsAll(verdict, {nameOf(victim), "step '", function, "NOT_READY"}));
                        }
                        // The last waits and releases come after the last vote, and are only logged.
                        bool const isLate = rank.broadcast(victim, fault.hitRelease() ? "yes" : "") == "yes";
                        EXPECT_TRUE(!verdict.empty() || isLate || function == std::string_view{"cuCtxRecordEvent"});
                    }
                }
            }
            EXPECT_EQ(failed.size(), 24U);
        });
}

//! The kernel is loaded once in a process, so each of these needs new ones.
TEST(GroupFaults, ARankThatCannotLoadTheMulticastCheckIsNamed)
{
    SKIP_UNLESS_STAND_IN("it fails driver calls");
    for (auto const* const function : {"cuModuleLoadData", "cuModuleGetFunction"})
    {
        for (int victim = 0; victim < kRanks; ++victim)
        {
            runRanks(kRanks,
                [=](Rank const& rank)
                {
                    setLogLevel(LogLevel::kOFF);
                    auto const options = optionsFor(rank, MemoryType::kGPU);
                    InjectedFault fault{rank.index == victim ? 1U : 0U, function};
                    EXPECT_TRUE(containsAll(live(rank, options, &fault).multicastProblem, {nameOf(victim), function}));
                });
        }
    }
}

//! Makes each rank fall at each of its messages. Many worlds run at once, since most only wait for their timeout.
void sweep(MemoryType memory, int signal, int steps)
{
    constexpr auto kTimeout = 4s;
    constexpr std::size_t kMostAtOnce = 30;
    std::deque<std::pair<std::unique_ptr<World>, int>> running;
    auto const finishOne = [&]
    {
        auto const& [world, victim] = running.front();
        EXPECT_TRUE(world->endsWell(victim));
        auto reports = world->getReports();
        reports.erase(reports.begin() + victim);
        // A rank that had the victim's last message is done, and rightly so.
        EXPECT_NE(reports, std::vector<std::string>(kRanks - 1));
        running.pop_front();
    };
    for (int victim = 0; victim < kRanks; ++victim)
    {
        for (int nth = 1; nth <= steps * (kRanks - 1); ++nth)
        {
            auto const body = [=](Rank const& rank)
            {
                SCOPED_TRACE(testing::Message{} << "with " << nameOf(victim) << " falling at message " << nth);
                auto options = optionsFor(rank, memory);
                options.timeout = kTimeout;
                gSignal = signal;
                gCountdown = rank.index == victim ? nth : 0;
                auto const start = std::chrono::steady_clock::now();
                auto const error = live(rank, options).error;
                EXPECT_LT(std::chrono::steady_clock::now() - start, 3 * kTimeout);
                EXPECT_TRUE(error.empty() ? testing::AssertionResult{nth == steps * (kRanks - 1)}
                                          : containsAll(error, {nameOf(victim), "step '"}));
                report(rank, error);
            };
            running.emplace_back(std::make_unique<World>(kRanks, body, false), victim);
            std::this_thread::sleep_for(20ms);
            if (running.size() == kMostAtOnce)
            {
                finishOne();
            }
        }
    }
    while (!running.empty())
    {
        finishOne();
    }
}

//! The handshake and the votes of one life.
int countSteps(MemoryType memory)
{
    World world{kRanks,
        [memory](Rank const& rank)
        {
            auto const options = optionsFor(rank, memory);
            gCountdown = 0;
            EXPECT_EQ(live(rank, options).error, "");
            report(rank, std::to_string(-gCountdown / (kRanks - 1)));
        }};
    EXPECT_TRUE(world.endsWell());
    return std::stoi(world.getReports().front());
}

TEST(GroupFaults, SurvivorsNameARankThatIsKilledOrStoppedAtAnyMessage)
{
    // Scores of contexts at once would fill a real GPU. The host's steps are the same, but for those of multicast.
    auto const memory = onStandIn() ? MemoryType::kGPU : MemoryType::kCPU;
    auto const steps = countSteps(memory);
    EXPECT_EQ(steps, onStandIn() ? 15 : 8);
    sweep(memory, SIGKILL, steps);
    sweep(memory, SIGSTOP, steps);
}

//! Passes the steps that an ordinary life does not.
void takeRareSteps(Group const& group)
{
    InjectedFault const noMulticast{1, "cuMulticastGetGranularity"};
    std::optional<MulticastBuffer> whole{std::in_place, kArenaBytes, kByte, group.getDomain(), group};
    {
        BlockedStream const busy;
        whole.reset();
        whole.emplace(kArenaBytes, kByte, group.getDomain(), group);
    }
    DeviceBarrier const barrier{group.getDomain(), 1, group};
    group.barrier();
}

TEST(GroupFaults, SurvivorsNameARankThatIsKilledOrStoppedInARareStep)
{
    SKIP_UNLESS_STAND_IN("it fails a driver call");
    std::vector<std::pair<std::unique_ptr<World>, int>> running;
    for (auto const* const step : {"fall back", "reclaim", "clear"})
    {
        for (int const signal : {SIGKILL, SIGSTOP})
        {
            for (int victim = 0; victim < kRanks; ++victim)
            {
                auto const body = [=](Rank const& rank)
                {
                    setLogLevel(LogLevel::kOFF);
                    rank.takeGpu();
                    prepareGates();
                    gStep = step;
                    gSignal = signal;
                    gCountdown = rank.index == victim ? 1 : 0;
                    EXPECT_THROW_WITH(takeRareSteps(rank.join({.timeout = 4s})), Error, nameOf(victim), step);
                };
                running.emplace_back(std::make_unique<World>(kRanks, body, false), victim);
                std::this_thread::sleep_for(50ms);
            }
        }
    }
    for (auto const& [world, victim] : running)
    {
        EXPECT_TRUE(world->endsWell(victim));
    }
}

TEST(GroupFaults, SurvivorsKeepTheMemoryOfAKilledRank)
{
    for (auto const memory : kBothMemories)
    {
        World world{3,
            [memory](Rank const& rank)
            {
                auto const group = rank.join({.memory = memory});
                MulticastBuffer buffer{kKiB, DataType::kUINT8, group.getDomain(), group};
                writeBytes(buffer.data(), 5 + rank.index, kKiB);
                if (rank.index == 0)
                {
                    std::raise(SIGKILL);
                }
                EXPECT_THROW_WITH(buffer.resize(kMiB), Error, "rank 0 has ended", "'agree'");
                EXPECT_EQ(readBytes(buffer.getPeers()[0], kKiB), Bytes(kKiB, 5));
            }};
        EXPECT_TRUE(world.endsWell(0));
    }
}

} // namespace
} // namespace tensorhold::test
