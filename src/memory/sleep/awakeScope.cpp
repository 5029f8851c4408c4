#include "memory/sleep/awakeScope.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "device/driver.h"
#include "memory/pool/owners.h"
#include "memory/pool/poolCore.h"
#include "tensorhold/memory/sleep.h"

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

    static OpenScopes& get()
    {
        static auto& scopes = *new OpenScopes;
        return scopes;
    }
};

pool::PoolCore::Owner findOwnerOf(void const* address)
{
    auto* const pool = pool::ownerOf(address);
    return pool != nullptr ? pool::PoolCore::of(*pool).findOwner(toDevicePointer(address)) : pool::PoolCore::Owner{};
}

} // namespace

void detail::failIfAsleep(char const* operation, void const* address)
{
    if (auto const owner = findOwnerOf(address); owner.isDormant)
    {
        fail("{}: the memory at {} is asleep; wake the tag {} first", operation, address, describeTag(owner.tag));
    }
}

// Listed first and checked second, where a sleep marks first and looks second, so that one of them sees the other.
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

void AwakeScope::awaitAll(TagId tag)
{
    struct Seen
    {
        std::uint64_t serial;
        std::thread::id thread;
        std::vector<void const*> addresses;
    };

    auto const& open = OpenScopes::get().all;
    std::vector<Seen> seen;
    std::unique_lock guard{forkSafeMutex<AwakeScope>()};
    for (auto const* const scope : open)
    {
        seen.push_back({scope->mSerial, scope->mThread, {scope->mAddresses.begin(), scope->mAddresses.end()}});
    }
    guard.unlock();

    for (auto const& scope : seen)
    {
        if (std::ranges::none_of(scope.addresses, [tag](void const* each) { return findOwnerOf(each).tag == tag; }))
        {
            continue;
        }
        if (scope.thread == std::this_thread::get_id())
        {
            fail("sleep: this thread is in the middle of a load into the memory of the tag {}", describeTag(tag));
        }
        for (guard.lock(); std::ranges::count(open, scope.serial, &AwakeScope::mSerial) != 0; guard.lock())
        {
            guard.unlock();
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
        guard.unlock();
    }
}

} // namespace tensorhold
