#include "group/hello.h"

#include "core/environment.h"

#include "device/call.h"
#include "memory/runtime/sizeClass.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tensorhold::detail::sharing
{
namespace
{

static_assert(sizeof(Hello) <= Hello::kWireBytes);

constexpr int kMostRanks = 1 << 20;

//! Equal for two processes that can reach each other's sockets.
std::string identifyHost(GroupOptions const& options)
{
    if (auto const named = options.host.empty() ? environment::kHostId.read() : options.host)
    {
        return *named;
    }
    std::string boot;
    std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
    if (!getSocketFolder().empty())
    {
        return boot;
    }
    std::array<char, 65> name{};
    gethostname(name.data(), name.size() - 1);
    std::error_code ignored;
    return formatText(
        "{} {} {}", name.data(), boot, std::filesystem::read_symlink("/proc/self/ns/net", ignored).string());
}

void introduce(Hello& hello, Meeting& meeting, GroupOptions const& options)
{
    if (options.memory != MemoryType::kGPU && (options.memory != MemoryType::kCPU || options.device))
    {
        fail("a group's memory is kGPU, or kCPU without a device");
    }
    if (options.multicast > MulticastPolicy::kOFF || options.arenaBytes > pool::kLargestBlock)
    {
        fail("the multicast mode {} or the arena size {} is out of range", static_cast<int>(options.multicast),
            options.arenaBytes);
    }
    auto const host = identifyHost(options);
    if (hello.host.set(host); hello.host.get() != host)
    {
        fail("a host's name has at most {} bytes, not {}", hello.host.characters.size(), host.size());
    }
    if (options.memory == MemoryType::kGPU)
    {
        meeting.device = options.device ? *options.device : ensureContext();
        checkDevice(meeting.device, "Group");
        static_cast<void>(PageSource::forSharing(meeting.device));
        hello.gpu = getUuid(meeting.device);
        hello.canMulticast = hasAttribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, meeting.device);
    }
    meeting.listener = std::make_unique<Listener>();
    hello.endpoint = meeting.listener->getEndpoint();
}

void compare(Hello const& hello, int rank, Hello const& first, int size)
{
    if (hello.version != kProtocolVersion)
    {
        fail("Group: rank {} speaks version {} of the protocol, not {}; check the all-gather, and that all ranks have "
             "one release of Tensorhold",
            rank, hello.version, kProtocolVersion);
    }
    if (hello.rank != rank || hello.size != size)
    {
        fail("Group: place {} of {} in the all-gather is from one who is rank {} of {}", rank, size, hello.rank,
            hello.size);
    }
    if (!hello.error.get().empty())
    {
        fail("Group: rank {} failed at the step 'meet': {}", rank, hello.error.get());
    }
    auto const* const difference = hello.memory != first.memory ? "memory"
        : hello.multicast != first.multicast                    ? "multicast mode"
        : hello.arenaBytes != first.arenaBytes                  ? "arena size"
                                                                : nullptr;
    if (difference != nullptr)
    {
        fail("Group: rank {} and rank 0 differ in their {}", rank, difference);
    }
}

} // namespace

Meeting meet(int rank, int size, Group::AllGather const& allGather, GroupOptions const& options)
{
    if (rank < 0 || rank >= size || size > kMostRanks)
    {
        fail("Group: there is no rank {} among {}; a group has 1 to {} ranks", rank, size, kMostRanks);
    }
    if (!allGather)
    {
        fail("Group: the all-gather is empty");
    }
    checkTimeout("Group", options.timeout);

    Meeting meeting;
    Hello hello;
    clear(hello);
    hello.version = kProtocolVersion;
    hello.rank = rank;
    hello.size = size;
    hello.memory = options.memory;
    hello.multicast = options.multicast;
    hello.arenaBytes = options.arenaBytes;
    try
    {
        introduce(hello, meeting, options);
    }
    catch (Error const& error)
    {
        hello.error.set(error.what());
    }

    auto mine = pack(hello);
    mine.resize(Hello::kWireBytes);
    std::string all(size * mine.size(), '\0');
    try
    {
        allGather(std::as_bytes(std::span{mine}), std::as_writable_bytes(std::span{all}), options.timeout);
    }
    catch (Error const& error)
    {
        fail("Group: the all-gather failed at the step 'meet': {}", error.what());
    }
    for (int other = 0; other < size; ++other)
    {
        auto bytes = std::string_view{all}.substr(other * mine.size());
        meeting.hellos.push_back(unpack<Hello>(bytes));
        compare(meeting.hellos.back(), other, meeting.hellos.front(), size);
    }
    return meeting;
}

} // namespace tensorhold::detail::sharing
