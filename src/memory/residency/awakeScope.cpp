#include "memory/residency/awakeScope.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "core/forkWatch.h"
#include "device/driver.h"
#include "memory/pool/owners.h"
#include "memory/pool/pool.h"
#include "memory/residency/queuedWakes.h"
#include "tensorhold/memory/sleep.h"

#include <map>
#include <vector>

namespace tensorhold
{
namespace
{

//! Under forkSafeMutex<AwakeScope>.
struct OpenScopes
{
    std::vector<AwakeScope const*> all;
    std::uint64_t lastSerial{};
    ForkWatch fork;

    static OpenScopes& get()
    {
        static auto& scopes = *new OpenScopes;
        if (scopes.fork.isInherited())
        {
            scopes = {}; // They are on the stacks of the parent's threads.
        }
        return scopes;
    }
};

//! The sleepable tag whose arena in `pool` has the address, or 0, and whether that arena sleeps.
std::pair<TagId, bool> findOwner(detail::pool::Pool& pool, void const* address)
{
    auto const locked = pool.lock("checkAwake");
    auto const* const region = locked.parts.pages.regionOf(toAddress(address));
    return region != nullptr ? std::pair{region->zone->owner, region->zone->isAsleep} : std::pair{TagId{}, false};
}

} // namespace

void detail::failIfAsleep(char const* operation, void const* address)
{
    if (auto* const owner = pool::ownerOf(address))
    {
        auto const [tag, isAsleep] = findOwner(pool::Pool::of(*owner), address);
        if (isAsleep)
        {
            fail("{}: the memory at {} is asleep; wake the tag {} first", operation, address, describeTag(tag));
        }
        finishQueuedWakes(tag);
    }
}

void requireTagAwake(char const* operation, TagId tag)
{
    if (tagOf(tag).isAsleep)
    {
        fail("{}: the tag {} is asleep; wake it first", operation, describeTag(tag));
    }
    finishQueuedWakes(tag);
}

// A scope lists itself and then checks for a sleep, while a sleep marks the tag and then looks for scopes. So at least
// one of them sees the other.
void AwakeScope::open(char const* operation)
{
    {
        std::scoped_lock const guard{forkSafeMutex<AwakeScope>()};
        OpenScopes::get().all.push_back(this);
        mSerial = ++OpenScopes::get().lastSerial;
        mThread = std::this_thread::get_id();
    }
    try
    {
        std::ranges::for_each(mAddresses, [operation](void const* address) { checkAwake(operation, address); });
    }
    catch (...)
    {
        close();
        throw;
    }
}

void AwakeScope::close() noexcept
{
    std::scoped_lock const guard{forkSafeMutex<AwakeScope>()};
    std::erase(OpenScopes::get().all, this);
}

void AwakeScope::refuseWithin(char const* operation)
{
    std::scoped_lock const guard{forkSafeMutex<AwakeScope>()};
    if (std::ranges::count(OpenScopes::get().all, std::this_thread::get_id(), &AwakeScope::mThread) != 0)
    {
        fail("{}: this thread is in the middle of a load or a save, for which a sleep may have to wait", operation);
    }
}

void AwakeScope::awaitAll(TagId tag)
{
    std::unique_lock guard{forkSafeMutex<AwakeScope>()};
    auto const& open = OpenScopes::get().all;
    std::map<std::uint64_t, std::vector<void const*>> seen;
    for (auto const* const scope : open)
    {
        seen[scope->mSerial].assign(scope->mAddresses.begin(), scope->mAddresses.end());
    }
    guard.unlock();

    // Shared, since a scope may end meanwhile, and its pool after it.
    auto const pools = detail::pool::listPools();
    auto const isOfTag = [&](void const* address)
    { return std::ranges::any_of(pools, [&](auto const& pool) { return findOwner(*pool, address).first == tag; }); };
    for (auto const& [serial, addresses] : seen)
    {
        if (std::ranges::none_of(addresses, isOfTag))
        {
            continue;
        }
        for (guard.lock(); std::ranges::count(open, serial, &AwakeScope::mSerial) != 0; guard.lock())
        {
            guard.unlock();
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
        guard.unlock();
    }
}

} // namespace tensorhold
