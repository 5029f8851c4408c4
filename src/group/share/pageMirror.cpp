#include "group/share/pageMirror.h"

#include "core/range.h"
#include "device/call.h"
#include "lifetime/useLog.h"
#include "memory/runtime/peerRanges.h"
#include "tensorhold/core/log.h"

namespace tensorhold::detail::sharing
{

struct PageMirror::Window
{
    Window(Route where, std::size_t bytes)
        : route{where}
        , source{PageSource::forSharing(where.user)}
        , access{listAccess(where)}
        , addresses{static_cast<std::byte*>(toPointer(source->reserve(bytes))), bytes}
    {
        if (route.user >= 0)
        {
            forgetUses(addresses.data(), bytes);
            addPeerRange(addresses, route.user);
        }
    }

    Window(Window const&) = delete;
    Window& operator=(Window const&) = delete;

    ~Window()
    {
        if (isAbandoned())
        {
            return;
        }
        if (route.user >= 0)
        {
            removePeerRange(addresses);
        }
        logFailure([this] { source->unreserve(addressAt(0), addresses.size()); });
    }

    //! The user first, and then every other GPU that has a path to the memory. A program may enable peer access at any
    //! time without our hearing of it, so all get access from the start.
    [[nodiscard]] static std::vector<CUmemAccessDesc> listAccess(Route where)
    {
        if (where.user < 0)
        {
            return {};
        }
        std::vector granted{readWriteFor(where.user)};
        for (int device = 0; device < driverStatus().deviceCount; ++device)
        {
            if (device != where.user && canReach(device, where.owner))
            {
                granted.push_back(readWriteFor(device));
            }
        }
        return granted;
    }

    [[nodiscard]] bool isAbandoned() const noexcept
    {
        return route.user >= 0 && isDriverClosed();
    }

    [[nodiscard]] Address addressAt(std::size_t offset) const noexcept
    {
        return toAddress(addresses.data()) + offset;
    }

    void grantAccess(Range offsets) const
    {
        if (access.size() > 1)
        {
            try
            {
                // PageSource::addPeer would start a context on each of them.
                callOn(route.user, "cuMemSetAccess", driver().memSetAccess, addressAt(offsets.begin), offsets.size(),
                    access.data(), access.size());
                return;
            }
            catch (Error const& error)
            {
                // Over PCIe a GPU can have only eight peers.
                static std::atomic<bool> hasWarned;
                if (!hasWarned.exchange(true))
                {
                    logMessage(LogLevel::kWARNING,
                        formatText("shared memory is opened to device {} alone: {}", route.user, error.what()));
                }
            }
        }
        source->grantAccess(addressAt(offsets.begin), offsets.size());
    }

    Route route;
    std::unique_ptr<PageSource> source;
    std::vector<CUmemAccessDesc> access;
    std::span<std::byte> addresses;
    std::map<std::uint64_t, std::weak_ptr<Slot>> slots; //!< By offset. None has expired, and none overlap.
};

//! One page, mapped in a window.
struct PageMirror::Slot
{
    Slot(std::shared_ptr<Window> where, Manifest::PageEntry const& entry, Descriptor exported)
        : window{std::move(where)}
        , page{entry}
    {
        auto& source = *window->source;
        auto const handle = source.importPage(std::move(exported), page.bytes);
        // The mapping keeps the page.
        std::shared_ptr<void> const released{
            nullptr, [&](void*) { logFailure([&] { source.release(handle, page.bytes); }); }};
        source.map(window->addressAt(page.offset), page.bytes, handle);
    }

    Slot(Slot const&) = delete;
    Slot& operator=(Slot const&) = delete;

    ~Slot()
    {
        if (!window->isAbandoned())
        {
            window->slots.erase(page.offset);
            logFailure([this] { window->source->unmap(window->addressAt(page.offset), page.bytes); });
        }
    }

    std::shared_ptr<Window> window;
    Manifest::PageEntry page;
};

PageMirror::Claim::Claim(std::shared_ptr<PageMirror> mirror) noexcept
    : mMirror{std::move(mirror)}
{
}

PageMirror::Claim::~Claim()
{
    // A forked child may find the lock held for good. It unmaps only host pages, whose windows no other claim has.
    std::unique_lock lock{mMirror->mMutex, std::defer_lock};
    if (!mMirror->mFork.isInherited())
    {
        lock.lock();
    }
    mSlots.clear();
    mWindows.clear();
}

std::byte* PageMirror::Claim::getBegin(std::size_t stretch) const
{
    return mWindows.at(stretch)->addresses.data();
}

bool PageMirror::Claim::isOpenTo(int device) const
{
    auto const isDevice = [device](CUmemAccessDesc const& access) { return access.location.id == device; };
    return std::ranges::any_of(
        mWindows, [&](auto const& window) { return std::ranges::any_of(window->access, isDevice); });
}

std::unique_ptr<PageMirror::Claim> PageMirror::claim(
    Manifest const& manifest, std::span<Route const> routes, Fetch const& fetch)
{
    auto made = std::make_unique<Claim>(shared_from_this());
    std::vector<std::uint32_t> missing;
    {
        std::scoped_lock const lock{mMutex};
        for (std::size_t index = 0; index < routes.size(); ++index)
        {
            made->mWindows.push_back(findWindow(manifest.stretches[index], routes[index]));
        }
        for (std::uint32_t index = 0; index < manifest.pages.size(); ++index)
        {
            if (!reuse(*made, manifest.pages[index]))
            {
                missing.push_back(index);
            }
        }
    }
    for (std::span rest{missing}; !rest.empty();)
    {
        auto const batch = rest.first(std::min(rest.size(), Channel::kMostDescriptors));
        rest = rest.subspan(batch.size());
        auto exported = fetch(batch);
        exported.resize(batch.size());
        std::scoped_lock const lock{mMutex};
        install(*made, manifest, batch, exported);
    }
    return made;
}

std::shared_ptr<PageMirror::Window> PageMirror::findWindow(Manifest::Stretch const& stretch, Route route)
{
    if (!stretch.isPooled)
    {
        return std::make_shared<Window>(route, stretch.bytes);
    }
    std::tuple const key{route.user, stretch.begin, stretch.bytes};
    auto window = mWindows[key].lock();
    // The addresses may have passed to another GPU's pool.
    if (!window || window->route.owner != route.owner)
    {
        std::erase_if(mWindows, [](auto const& entry) { return entry.second.expired(); });
        mWindows[key] = window = std::make_shared<Window>(route, stretch.bytes);
    }
    return window;
}

bool PageMirror::reuse(Claim& claim, Manifest::PageEntry const& page)
{
    auto const& slots = claim.mWindows.at(page.stretch)->slots;
    auto const found = slots.find(page.offset);
    auto slot = found != slots.end() ? found->second.lock() : nullptr;
    if (!slot || slot->page.serial != page.serial)
    {
        return false;
    }
    claim.mSlots.push_back(std::move(slot));
    return true;
}

void PageMirror::vacate(Window& window, Manifest::PageEntry const& page)
{
    if (page.offset > window.addresses.size() || page.bytes > window.addresses.size() - page.offset)
    {
        fail("a page of {} bytes at {} does not fit in {}", page.bytes, page.offset, window.addresses.size());
    }
    for (auto const end = page.offset + page.bytes; window.slots.lower_bound(end) != window.slots.begin();)
    {
        auto const stale = std::prev(window.slots.lower_bound(end))->second.lock();
        if (stale->page.offset + stale->page.bytes <= page.offset)
        {
            return;
        }
        auto const [first, last] = mKept.equal_range(stale->page.serial);
        auto const kept = std::find_if(first, last, [&](auto const& entry) { return entry.second == stale; });
        // Only `stale` and mKept may have it, since the exporter moves no page that a claim stands on.
        if (kept == last || stale.use_count() != 2)
        {
            fail("the exporter has replaced a page under a tensor that is still open");
        }
        mKept.erase(kept);
    }
}

void PageMirror::install(
    Claim& claim, Manifest const& manifest, std::span<std::uint32_t const> pages, std::span<Descriptor> exported)
{
    // All unmapping comes first, by the rule of PageSource::grantAccess.
    std::vector<std::size_t> absent;
    for (std::size_t index = 0; index < pages.size(); ++index)
    {
        // Another thread may have mapped it meanwhile.
        if (auto const& page = manifest.pages[pages[index]]; !reuse(claim, page))
        {
            vacate(*claim.mWindows[page.stretch], page);
            absent.push_back(index);
        }
    }
    // No one else finds these before they are usable, so a failure leaves none behind.
    std::vector<std::shared_ptr<Slot>> fresh;
    for (auto const index : absent)
    {
        auto const& page = manifest.pages[pages[index]];
        fresh.push_back(std::make_shared<Slot>(claim.mWindows[page.stretch], page, std::move(exported[index])));
    }
    for (auto next = fresh.begin(); next != fresh.end();)
    {
        auto const& window = (*next)->window;
        Range run{(*next)->page.offset, (*next)->page.offset};
        for (; next != fresh.end() && (*next)->window == window && (*next)->page.offset == run.end; ++next)
        {
            run.end += (*next)->page.bytes;
        }
        window->grantAccess(run);
    }
    for (auto const& slot : fresh)
    {
        slot->window->slots.emplace(slot->page.offset, slot);
        claim.mSlots.push_back(slot);
        if (slot->page.serial != 0 && !mIsClosed)
        {
            mKept.emplace(slot->page.serial, slot);
        }
    }
}

void PageMirror::giveBack(std::uint64_t serial)
{
    std::scoped_lock const lock{mMutex};
    mKept.erase(serial);
}

void PageMirror::close()
{
    std::scoped_lock const lock{mMutex};
    mIsClosed = true;
    mKept.clear();
}

bool PageMirror::isClosed()
{
    std::scoped_lock const lock{mMutex};
    return mIsClosed;
}

} // namespace tensorhold::detail::sharing
