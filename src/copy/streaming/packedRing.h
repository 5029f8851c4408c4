#pragma once

#include "copy/backup/savedPieces.h"
#include "copy/streamScope.h"
#include "copy/streaming/orderPoint.h"
#include "memory/runtime/ownStream.h"

#include <list>

namespace tensorhold::streaming
{

//! GPU memory in which packed groups wait for their turn, and the stream that fills it.
//!
//! That stream has only transfers, and a group is unpacked on the stream that wants it. So the link never waits for a
//! free multiprocessor, and the order of use has no say in which pages a group is mapped onto.
//!
//! One object serves either one capture or none. The device must be current. After an error, wait for the stream that
//! was served, and then call `drain`.
class PackedRing
{
public:
    explicit PackedRing(int device)
        : mLink{device}
    {
    }

    //! Queues the unpacking of `groups.front()` to its addresses, and sends as much of the later groups ahead as fits.
    //! Their pieces must stay as they are until `drain`. `memory` holds the largest piece, and changes only after one.
    //! Returns the bytes that it has sent.
    std::size_t deliver(
        std::span<SavedPieces const* const> groups, std::span<std::byte> memory, StreamScope const& scope);

    //! Waits for all work on the memory, and forgets what was sent ahead. Not for a capture's.
    void drain();

private:
    using Pieces = std::map<Address, SavedPiece>::const_iterator;

    //! Pieces of one group that share their events.
    struct Batch
    {
        Pieces begin;
        Pieces end;
        std::size_t bytes{};

        [[nodiscard]] bool isSameAs(Batch const& other) const noexcept
        {
            return &*begin == &*other.begin;
        }
    };

    //! A batch in the ring.
    struct Entry
    {
        Batch batch;
        Range place;
        OrderPoint done; //!< Its arrival, and once it is unpacked the end of that.
    };

    static void addBatches(SavedPieces const& group, std::size_t mostBytes, std::vector<Batch>& batches);
    //! Leaves the waiting entries that `batches` begins with.
    void dropWrongGuesses(std::span<Batch const> batches);
    //! False if waiting entries are in the way.
    bool trySend(Batch const& batch, Range ring);
    void unpackNext(StreamScope const& scope);

    OwnStream mLink;
    std::list<Entry> mWaiting; //!< Sent and not yet unpacked, oldest first.
    std::list<Entry> mPassed;  //!< Their places are free behind `done`.
    std::list<Entry> mSpare;   //!< For their events.
    Address mNext{};           //!< Where the last batch ends, or 0 before the first.
};

} // namespace tensorhold::streaming
