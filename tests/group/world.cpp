#include "group/world.h"

#include "support/internal.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tensorhold::test
{

//! Memory that all ranks of a World have.
struct Board
{
    static constexpr std::size_t kMostRanks = 8;
    static constexpr std::size_t kMostBytes = 2048;

    std::array<std::atomic<int>, kMostRanks> rounds;
    //! Rounds alternate, since a rank can be one ahead of another.
    std::array<std::array<std::array<std::byte, kMostBytes>, kMostRanks>, 2> slots;
    std::array<std::array<char, kMostBytes>, kMostRanks> reports;
};

void Rank::takeGpu() const
{
    common::setDevice(index % std::max(common::getDeviceCount(), 1));
}

Group Rank::join(GroupOptions options) const
{
    if (options.memory == MemoryType::kGPU)
    {
        takeGpu();
    }
    options.arenaBytes = options.arenaBytes == GroupOptions{}.arenaBytes ? kArenaBytes : options.arenaBytes;
    return {index, size, allGather(), options};
}

Group::AllGather Rank::allGather() const
{
    return [*this](std::span<std::byte const> mine, std::span<std::byte> all, std::chrono::milliseconds /*timeout*/)
    {
        auto const round = board->rounds[index] + 1;
        auto& slots = board->slots[round % 2];
        std::ranges::copy(mine, slots[index].begin());
        board->rounds[index] = round;
        for (int other = 0; other < size; ++other)
        {
            if (!eventually([&] { return board->rounds[other] >= round; }))
            {
                throw std::runtime_error{"a rank of the test did not come"};
            }
            std::copy_n(slots[other].begin(), mine.size(), &all[other * mine.size()]);
        }
    };
}

std::string Rank::broadcast(int from, std::string const& text) const
{
    std::string mine{static_cast<char>(text.size() / 100), static_cast<char>(text.size() % 100)};
    mine.append(text).resize(Board::kMostBytes);
    std::string all(size * mine.size(), '\0');
    allGather()(std::as_bytes(std::span{mine}), std::as_writable_bytes(std::span{all}), {});
    auto const theirs = all.substr(from * mine.size());
    return theirs.substr(2, theirs[0] * 100 + theirs[1]);
}

void Rank::meet() const
{
    static_cast<void>(broadcast(0, ""));
}

World::World(int size, std::function<void(Rank const&)> const& body, bool checksExit)
    : mBoard{
        static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))}
{
    std::fflush(nullptr);
    for (int index = 0; index < size; ++index)
    {
        if (mRanks.emplace_back(fork()) != 0)
        {
            continue;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(120);
        auto const failures
            = [] { return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count(); };
        auto const inherited = failures();
        try
        {
            SCOPED_TRACE(testing::Message{} << "on rank " << index << " of " << size);
            body({index, size, mBoard});
        }
        catch (std::exception const& error)
        {
            ADD_FAILURE() << "rank " << index << " threw: " << error.what();
        }
        EXPECT_EQ(takeViolations(), std::vector<std::string>{}) << "on rank " << index;
        std::fflush(nullptr);
        (checksExit ? std::exit : _exit)(failures() == inherited ? EXIT_SUCCESS : EXIT_FAILURE);
    }
}

World::~World()
{
    for (auto const rank : mRanks)
    {
        if (rank > 0)
        {
            kill(rank, SIGKILL);
            waitpid(rank, nullptr, 0);
        }
    }
    munmap(mBoard, sizeof(Board));
}

testing::AssertionResult World::endsWell(int victim)
{
    auto result = testing::AssertionSuccess();
    for (int index = 0; index < std::ssize(mRanks); ++index)
    {
        int status = -1;
        waitpid(mRanks[index], &status, index == victim ? WUNTRACED : 0);
        mRanks[index] = WIFSTOPPED(status) ? mRanks[index] : 0;
        if (index == victim ? !WIFSTOPPED(status) && status != SIGKILL : status != 0)
        {
            result = testing::AssertionFailure() << "rank " << index << " ended with the status " << status;
        }
    }
    return result;
}

std::vector<std::string> World::getReports() const
{
    std::vector<std::string> reports;
    for (std::size_t index = 0; index < mRanks.size(); ++index)
    {
        reports.emplace_back(mBoard->reports[index].data());
    }
    return reports;
}

void runRanks(int size, std::function<void(Rank const&)> const& body)
{
    EXPECT_TRUE((World{size, body}.endsWell()));
}

void report(Rank const& rank, std::string const& text)
{
    auto& slot = rank.board->reports[rank.index];
    slot[text.copy(slot.data(), slot.size() - 1)] = '\0';
}

Holdings Holdings::now()
{
    Holdings holdings;
    for (auto const& entry : std::filesystem::directory_iterator{"/proc/self/fd"})
    {
        // The stand-in driver keeps its own file from its first page on. It counts others' with their pages.
        std::error_code ignored;
        auto const target = std::filesystem::read_symlink(entry, ignored).string();
        bool const isKeptByStandIn = target.find("stand-in") != std::string::npos
            && lseek(std::stoi(entry.path().filename()), 0, SEEK_CUR) == 0;
        // The library opens no pipes, but a sanitizer's check of a type has one for a moment, on any thread. An empty
        // target means that the descriptor has been closed since it was listed.
        bool const isPassing = target.empty() || target.starts_with("pipe:");
        holdings.descriptors += isKeptByStandIn || isPassing ? 0 : 1;
    }
    std::ifstream maps{"/proc/self/maps"};
    for (std::string line; std::getline(maps, line);)
    {
        holdings.sharedMappings += line.find("memfd:tensorhold") != std::string::npos ? 1 : 0;
    }
    if (onStandIn())
    {
        holdings.objects = liveObjects();
        holdings.objects.events = 0;
    }
    return holdings;
}

std::ostream& operator<<(std::ostream& out, Holdings const& holdings)
{
    return out << holdings.descriptors << " descriptors, " << holdings.sharedMappings << " shared mappings, "
               << holdings.objects;
}

namespace
{

//! Asks without starting the driver.
bool isOnHost(void const* address)
{
    CUcontext context{};
    return cuCtxGetCurrent(&context) != CUDA_SUCCESS || getPointerInfo(address).type != MemoryType::kGPU;
}

//! Through the current device, which a peer's memory is open to.
void copyNow(void const* source, void* destination, std::size_t count)
{
    Unobtrusive const scope;
    CudaStream const stream;
    require(cuMemcpyAsync(devicePointer(destination), devicePointer(source), count, stream.get()));
    stream.synchronize();
}

} // namespace

void writeBytes(void* address, std::uint8_t byte, std::size_t count)
{
    isOnHost(address) ? void(std::memset(address, byte, count)) : copyNow(Bytes(count, byte).data(), address, count);
}

Bytes readBytes(void const* address, std::size_t count)
{
    Bytes bytes(count);
    isOnHost(address) ? void(std::memcpy(bytes.data(), address, count)) : copyNow(address, bytes.data(), count);
    return bytes;
}

bool eventually(std::function<bool()> const& condition)
{
    for (auto const deadline = std::chrono::steady_clock::now() + 20s; !condition(); std::this_thread::sleep_for(500us))
    {
        if (std::chrono::steady_clock::now() > deadline)
        {
            return false;
        }
    }
    return true;
}

} // namespace tensorhold::test
