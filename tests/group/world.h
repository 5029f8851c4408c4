#pragma once

#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/tensorhold.h"

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

// Tests of several processes. The test's own process must never use the driver, since it forks them.

namespace tensorhold::test
{

using namespace std::chrono_literals;
using Bytes = std::vector<std::uint8_t>;

inline constexpr std::array kBothMemories{MemoryType::kCPU, MemoryType::kGPU};
inline constexpr std::size_t kArenaBytes = 4 * kMiB;
inline constexpr auto kByte = DataType::kUINT8;
inline GroupOptions const kOnHost{.memory = MemoryType::kCPU};

struct Board;

//! One process of a World.
struct Rank
{
    int index;
    int size;
    Board* board;

    //! Makes a GPU of this rank's own current, if there are enough.
    void takeGpu() const;

    //! With small arenas.
    [[nodiscard]] Group join(GroupOptions options = {}) const;
    [[nodiscard]] Group::AllGather allGather() const;

    //! These two work without the library.
    [[nodiscard]] std::string broadcast(int from, std::string const& text) const;
    void meet() const;
};

//! Forks ranks. A failed expectation in one, or an exception, makes it end badly.
class World
{
public:
    //! Unless `checksExit`, the ranks skip their exit handlers, and with them the slow leak check.
    World(int size, std::function<void(Rank const&)> const& body, bool checksExit = true);
    World(World const&) = delete;
    World& operator=(World const&) = delete;
    ~World();

    //! Waits for all ranks but `victim`, which must have been killed or stopped.
    [[nodiscard]] testing::AssertionResult endsWell(int victim = -1);

    //! What the ranks have given to `report`.
    [[nodiscard]] std::vector<std::string> getReports() const;

private:
    Board* mBoard;
    std::vector<pid_t> mRanks;
};

void runRanks(int size, std::function<void(Rank const&)> const& body);
void report(Rank const& rank, std::string const& text);

//! What a process has open and mapped. Compare two to find leaks.
struct Holdings
{
    std::size_t descriptors{};
    std::size_t sharedMappings{};
    LiveObjects objects{}; //!< Only on the stand-in driver, and without the library's spare events.

    [[nodiscard]] static Holdings now();
    bool operator==(Holdings const&) const = default;
};

std::ostream& operator<<(std::ostream& out, Holdings const& holdings);

// Any memory, at once.
void writeBytes(void* address, std::uint8_t byte, std::size_t count);
[[nodiscard]] Bytes readBytes(void const* address, std::size_t count);

//! Polls for up to 20 seconds.
[[nodiscard]] bool eventually(std::function<bool()> const& condition);

} // namespace tensorhold::test
