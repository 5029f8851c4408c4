#include "copy/streaming/memoryOffer.h"

#include "core/forkSafeMutex.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <shared_mutex>

namespace tensorhold::streaming
{
namespace
{

//! The entry whose relief this thread is in. Reliefs do not nest, since Pressure is paused in them.
constinit thread_local void const* gAskedOffer = nullptr;

} // namespace

struct MemoryOffer::Entry
{
    Pressure::Relief relief;
    //! Shared by the calls. They must not wait for each other, since a relief may need a lock of its caller's, such as
    //! Python's, that another caller has.
    std::shared_mutex calls;
    std::atomic<bool> isWithdrawn{false};
};

//! Under forkSafeMutex<MemoryOffer>.
std::vector<std::shared_ptr<MemoryOffer::Entry>>& MemoryOffer::getEntries()
{
    static auto& entries = *new std::vector<std::shared_ptr<Entry>>;
    return entries;
}

MemoryOffer::MemoryOffer(Pressure::Relief relief)
    : mEntry{std::make_shared<Entry>()}
{
    [[maybe_unused]] static bool const isAdded = (Pressure::add(Pressure::Stage::kWEIGHTS, askAll), true);
    mEntry->relief = std::move(relief);
    std::scoped_lock const lock{forkSafeMutex<MemoryOffer>()};
    getEntries().push_back(mEntry);
}

MemoryOffer::~MemoryOffer()
{
    mEntry->isWithdrawn = true;
    if (gAskedOffer != mEntry.get())
    {
        std::scoped_lock const afterCalls{mEntry->calls};
    }
    std::scoped_lock const lock{forkSafeMutex<MemoryOffer>()};
    std::erase(getEntries(), mEntry);
}

bool MemoryOffer::askAll(Shortage const& shortage)
{
    std::unique_lock lock{forkSafeMutex<MemoryOffer>()};
    auto const entries = getEntries();
    lock.unlock();
    return std::ranges::any_of(entries,
        [&shortage](auto const& entry)
        {
            std::shared_lock const call{entry->calls};
            gAskedOffer = entry.get();
            bool const hasGiven = !entry->isWithdrawn && entry->relief(shortage);
            gAskedOffer = nullptr;
            return hasGiven;
        });
}

} // namespace tensorhold::streaming
