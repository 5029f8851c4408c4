#pragma once

#include "core/forkWatch.h"
#include "group/share/manifest.h"

#include <functional>
#include <map>
#include <mutex>
#include <tuple>

namespace tensorhold::detail::sharing
{

//! An importer's mappings of one exporter's pages. Each stretch of the exporter's addresses has a window here, with the
//! pages at the same offsets, so tensors that share a page share its mapping. A pool's pages stay mapped after their
//! last claim, until they are recalled. Thread-safe, and no lock is held while the exporter is asked.
//!
//! Invariant: a mapping serves a claim only if it has the offset and the serial that the exporter has just named.
class PageMirror : public std::enable_shared_from_this<PageMirror>
{
    struct Window;
    struct Slot;

public:
    //! Where a stretch's memory is, and the device that uses it. Both are -1 for the host.
    struct Route
    {
        int owner;
        int user;
    };

    //! Keeps the pages of one manifest mapped. Its end does not wait for work that uses them.
    class Claim
    {
    public:
        explicit Claim(std::shared_ptr<PageMirror> mirror) noexcept;
        Claim(Claim const&) = delete;
        Claim& operator=(Claim const&) = delete;
        ~Claim();

        [[nodiscard]] std::byte* getBegin(std::size_t stretch) const;
        //! Whether that GPU has access to any of the pages.
        [[nodiscard]] bool isOpenTo(int device) const;

    private:
        friend PageMirror;

        std::shared_ptr<PageMirror> mMirror;
        std::vector<std::shared_ptr<Window>> mWindows; //!< One for each stretch.
        std::vector<std::shared_ptr<Slot>> mSlots;
    };

    //! Gets the descriptors of so many of the manifest's pages as fit in one message.
    using Fetch = std::function<std::vector<Descriptor>(std::span<std::uint32_t const> pages)>;

    //! The exporter must keep the pages for as long as the result lasts. `routes` has one for each stretch.
    [[nodiscard]] std::unique_ptr<Claim> claim(
        Manifest const& manifest, std::span<Route const> routes, Fetch const& fetch);

    //! Unmaps a page, now or at the end of its last claim.
    void giveBack(std::uint64_t serial);
    //! The same for all pages, and for those of later claims.
    void close();
    [[nodiscard]] bool isClosed();

private:
    // These need the lock.
    [[nodiscard]] std::shared_ptr<Window> findWindow(Manifest::Stretch const& stretch, Route route);
    //! Adds the page to `claim`, if it is mapped.
    [[nodiscard]] static bool reuse(Claim& claim, Manifest::PageEntry const& page);
    void vacate(Window& window, Manifest::PageEntry const& page);
    void install(
        Claim& claim, Manifest const& manifest, std::span<std::uint32_t const> pages, std::span<Descriptor> exported);

    ForkWatch mFork;
    std::mutex mMutex; //!< Guards the members below and the windows. Every Slot ends under it.
    //! Those of pools, by the using device and the stretch's begin and size.
    std::map<std::tuple<int, std::uint64_t, std::uint64_t>, std::weak_ptr<Window>> mWindows;
    std::multimap<std::uint64_t, std::shared_ptr<Slot>> mKept; //!< By serial. A page that has moved has several.
    bool mIsClosed{};
};

} // namespace tensorhold::detail::sharing
