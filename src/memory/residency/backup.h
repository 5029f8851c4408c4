#pragma once

#include "core/range.h"
#include "lifetime/deviceFences.h"
#include "tensorhold/memory/sleep.h"
#include "tensorhold/memory/tags.h"

#include <functional>
#include <memory>

namespace tensorhold
{

//! The contents of one GPU's evicted memory, wherever a later layer keeps them. They travel in address order, a step at
//! a time, so that pages can be unmapped and mapped while the link is busy. Ranges are in address order, begin and end
//! at multiples of 256 bytes, and no other work uses them. A backup has one save or restore at a time, and outlives it.
class Backup
{
public:
    //! A save under way. Its end waits for the work that it has queued.
    class Save
    {
    public:
        virtual ~Save() = default;

        //! Returns the address below which all is saved: at the last step, the end of kAllAddresses. That much can be
        //! restored even if a later step fails.
        [[nodiscard]] virtual Address advance() = 0;

        //! True if the last step lacked free GPU memory, for its own use.
        [[nodiscard]] virtual bool isShortOfRoom() const noexcept = 0;
    };

    //! A restore under way. Its end waits for the work that it has queued.
    class Restore
    {
    public:
        virtual ~Restore() = default;

        //! Queues more of the transfers, and waits for none. All the ranges below `limit` have pages.
        virtual void queueBelow(Address limit) = 0;

        //! Behind the work queued so far.
        [[nodiscard]] virtual Fences placeFences() = 0;

        //! Waits for the transfers, all of which are queued.
        virtual void finish() = 0;
    };

    Backup() = default;
    Backup(Backup const&) = delete;
    Backup& operator=(Backup const&) = delete;
    virtual ~Backup() = default;

    //! False for one that drops what it is given, and so must not serve the next sleep.
    [[nodiscard]] virtual bool keepsContents() const noexcept = 0;

    //! It replaces what was saved before, except below `savedBelow`. That is 0, or what the last save has reached, so
    //! that this one goes on from there. The ranges lie above it.
    [[nodiscard]] virtual std::unique_ptr<Save> beginSave(std::vector<Range> const& ranges, Address savedBelow) = 0;

    //! Each range lies in one that was saved. It leaves `spareBytes` of the card's free memory alone. A restore can be
    //! repeated, also after a failure.
    [[nodiscard]] virtual std::unique_ptr<Restore> beginRestore(std::vector<Range> ranges, std::size_t spareBytes) = 0;
};

//! Makes an empty backup.
using BackingStore = std::function<std::unique_ptr<Backup>(int device, detail::TagId tag)>;

//! What sleepTag does. The contents are dropped if `store` is empty.
std::size_t sleepTagTo(std::string_view name, BackingStore const& store, TransferOptions const& options);

//! What swapTags does.
void swapTagsThrough(
    std::string_view toSleep, std::string_view toWake, BackingStore const& store, TransferOptions const& options);

//! Pinned memory takes 2 MiB of the GPU's for each GiB. We allow twice that, and 4 MiB for rounding.
[[nodiscard]] constexpr std::size_t boundPageTables(std::size_t pinnedBytes) noexcept
{
    return pinnedBytes / 256 + (std::size_t{4} << 20);
}

} // namespace tensorhold
