#include "core/hostLimits.h"

#include "tensorhold/core/byteSize.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <fstream>
#include <iterator>
#include <string_view>
#include <vector>

namespace tensorhold
{
namespace
{

//! Empty if the file cannot be read.
std::string readText(std::string const& path)
{
    std::string text;
    std::getline(std::ifstream{path}, text, '\0');
    return text;
}

//! Returns the number that `text` begins with, or nothing for "max" and "-1", which mean no limit.
std::optional<std::size_t> leadingNumber(std::string_view text)
{
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    std::size_t number = 0;
    auto const error = std::from_chars(text.data(), text.data() + text.size(), number).ec;
    return error == std::errc{} ? std::optional{number} : std::nullopt;
}

//! The number after the first `key`.
std::optional<std::size_t> numberAfter(std::string_view text, std::string_view key)
{
    auto const at = text.find(key);
    return at == std::string_view::npos ? std::nullopt : leadingNumber(text.substr(at + key.size()));
}

struct Cgroup
{
    std::string folder;
    bool isV2;
};

//! The process's cgroups that may have `controller`, and their ancestors. Some may not exist: a container often sees
//! the host's path, while its own cgroup is mounted as the top one.
std::vector<Cgroup> cgroupsWith(std::string const& controller, std::string const& root)
{
    std::vector<Cgroup> cgroups;
    // A line reads "4:cpu,cpuacct:/a/b" in version 1, and "0::/a/b" in version 2.
    std::ifstream file{root + "/proc/self/cgroup"};
    for (std::string id, names, path;
         std::getline(std::getline(std::getline(file, id, ':'), names, ':'), path) && path.starts_with('/');)
    {
        if (names.empty() || (',' + names + ',').find(',' + controller + ',') != std::string::npos)
        {
            auto const mount = root + "/sys/fs/cgroup" + (names.empty() ? "" : '/' + controller);
            for (; path.size() > 1; path.erase(path.rfind('/')))
            {
                cgroups.push_back({mount + path, names.empty()});
            }
            cgroups.push_back({mount, names.empty()});
        }
    }
    return cgroups;
}

} // namespace

std::optional<std::size_t> readCpuQuota(std::string const& root)
{
    std::optional<std::size_t> least;
    for (auto const& [folder, isV2] : cgroupsWith("cpu", root))
    {
        auto const text = readText(folder + (isV2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
        auto const quota = leadingNumber(text);
        auto const period = isV2 ? numberAfter(text, " ") : leadingNumber(readText(folder + "/cpu.cfs_period_us"));
        if (quota && period > 0U)
        {
            auto const cores = std::max<std::size_t>(*quota / *period, 1);
            least = std::min(least.value_or(cores), cores);
        }
    }
    return least;
}

std::optional<MemoryRoom> readMemoryRoom(std::string const& root)
{
    std::optional<MemoryRoom> least;
    if (auto const available = numberAfter(readText(root + "/proc/meminfo"), "MemAvailable:"))
    {
        least = {*available * kKiB, "the machine"};
    }
    for (auto const& [folder, isV2] : cgroupsWith("memory", root))
    {
        auto const limit = leadingNumber(readText(folder + (isV2 ? "/memory.max" : "/memory.limit_in_bytes")));
        if (!limit)
        {
            continue;
        }
        auto used = leadingNumber(readText(folder + (isV2 ? "/memory.current" : "/memory.usage_in_bytes"))).value_or(0);
        auto const statistics = '\n' + readText(folder + "/memory.stat");
        for (auto const* const name : {"active_file ", "inactive_file ", "slab_reclaimable "})
        {
            used -= std::min(used, numberAfter(statistics, std::string{isV2 ? "\n" : "\ntotal_"} + name).value_or(0));
        }
        if (auto const room = *limit - std::min(*limit, used); !least || room < least->bytes)
        {
            least = {room, "the cgroup " + folder};
        }
    }
    return least;
}

std::size_t readMappingRoom()
{
    constexpr std::size_t kMargin = 1024;
    auto const limit = leadingNumber(readText("/proc/sys/vm/max_map_count")).value_or(INT_MAX);
    std::ifstream maps{"/proc/self/maps"};
    auto const count = static_cast<std::size_t>(std::count(std::istreambuf_iterator<char>{maps}, {}, '\n'));
    return limit - std::min(limit, count + kMargin);
}

} // namespace tensorhold
