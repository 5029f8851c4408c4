#include "memory/residency/keptBackups.h"

#include "memory/runtime/pressure.h"

#include <map>
#include <mutex>
#include <utility>

namespace tensorhold
{
namespace
{

struct KeptBackups
{
    std::mutex mutex;
    std::multimap<std::pair<detail::TagId, int>, std::unique_ptr<Backup>> byTagAndDevice;

    static KeptBackups& get()
    {
        static auto& kept = *[]
        {
            Pressure::add(Pressure::Stage::kCACHES,
                [](Shortage const& shortage) { return shortage.memory == MemoryType::kPINNED && get().dropAll(); });
            return new KeptBackups;
        }();
        return kept;
    }

    //! True if there were any.
    bool dropAll()
    {
        std::unique_lock lock{mutex};
        auto const dropped = std::exchange(byTagAndDevice, {});
        lock.unlock();
        return !dropped.empty();
    }
};

} // namespace

void keepBackup(detail::TagId tag, int device, std::unique_ptr<Backup> backup)
{
    if (!backup->keepsContents())
    {
        return;
    }
    auto& kept = KeptBackups::get();
    std::scoped_lock const guard{kept.mutex};
    kept.byTagAndDevice.emplace(std::pair{tag, device}, std::move(backup));
}

std::unique_ptr<Backup> takeKeptBackup(detail::TagId tag, int device)
{
    auto& kept = KeptBackups::get();
    std::scoped_lock const guard{kept.mutex};
    auto const [first, last] = kept.byTagAndDevice.equal_range({tag, device});
    return first != last ? std::move(kept.byTagAndDevice.extract(first).mapped()) : nullptr;
}

void dropKeptBackups(detail::TagId tag)
{
    auto& kept = KeptBackups::get();
    auto& all = kept.byTagAndDevice;
    decltype(kept.byTagAndDevice) dropped; // They end after the lock.
    std::scoped_lock const guard{kept.mutex};
    for (auto next = all.lower_bound({tag, 0}); next != all.end() && next->first.first == tag;)
    {
        dropped.insert(all.extract(next++));
    }
}

} // namespace tensorhold
