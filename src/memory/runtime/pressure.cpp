#include "memory/runtime/pressure.h"

#include "core/forkSafeMutex.h"
#include "lifetime/releases.h"

#include <map>
#include <memory>

namespace tensorhold
{
namespace
{

using Reliefs = std::multimap<Pressure::Stage, Pressure::Relief>;

bool runOverdueReleases(Shortage const& shortage)
{
    // They may wait for the whole device, which a program that lacks CPU memory has no reason to do.
    return shortage.memory != MemoryType::kCPU && releaseOverdue();
}

//! Under forkSafeMutex<Pressure>.
Reliefs& allReliefs()
{
    static auto& reliefs = *new Reliefs{{Pressure::Stage::kFREED, runOverdueReleases}};
    return reliefs;
}

} // namespace

void Pressure::add(Stage stage, Relief relief)
{
    std::scoped_lock const lock{forkSafeMutex<Pressure>()};
    allReliefs().emplace(stage, std::move(relief));
}

bool Pressure::makeRoom(Shortage const& shortage, Stage last)
{
    thread_local bool isMakingRoom = false;
    if (isMakingRoom || (shortage.memory != MemoryType::kCPU && isDriverClosed()))
    {
        return false;
    }
    std::unique_lock lock{forkSafeMutex<Pressure>()};
    Reliefs const reliefs{allReliefs().begin(), allReliefs().upper_bound(last)};
    lock.unlock();

    isMakingRoom = true;
    std::shared_ptr<void> const done{nullptr, [](void*) { isMakingRoom = false; }};
    bool isWorthRetry = false;
    for (auto const& [stage, relief] : reliefs)
    {
        isWorthRetry |= relief(shortage);
    }
    return isWorthRetry;
}

} // namespace tensorhold
