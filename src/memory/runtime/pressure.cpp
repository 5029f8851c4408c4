#include "memory/runtime/pressure.h"

#include "core/forkSafeMutex.h"
#include "lifetime/releases.h"

#include <map>
#include <utility>

namespace tensorhold
{
namespace
{

using Reliefs = std::multimap<Pressure::Stage, Pressure::Relief>;

constinit thread_local bool gIsPressurePaused = false;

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

Pressure::Pause::Pause() noexcept
    : mWasPaused{std::exchange(gIsPressurePaused, true)}
{
}

Pressure::Pause::~Pause()
{
    gIsPressurePaused = mWasPaused;
}

void Pressure::add(Stage stage, Relief relief)
{
    std::scoped_lock const lock{forkSafeMutex<Pressure>()};
    allReliefs().emplace(stage, std::move(relief));
}

bool Pressure::makeRoom(Shortage const& shortage, Stage last)
{
    if (gIsPressurePaused || (shortage.memory != MemoryType::kCPU && isDriverClosed()))
    {
        return false;
    }
    std::unique_lock lock{forkSafeMutex<Pressure>()};
    Reliefs const reliefs{allReliefs().begin(), allReliefs().upper_bound(last)};
    lock.unlock();

    Pause const pause;
    bool isWorthRetry = false;
    for (auto const& [stage, relief] : reliefs)
    {
        isWorthRetry |= relief(shortage);
    }
    return isWorthRetry;
}

} // namespace tensorhold
