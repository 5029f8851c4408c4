#pragma once

#include "tensorhold/core/error.h"
#include "tensorhold/core/memoryType.h"

#include <cstdint>
#include <functional>

namespace tensorhold
{

//! The memory that someone has run out of, or wants trimmed.
struct Shortage
{
    MemoryType memory{};
    int device = -1; //!< For GPU memory: the device, or -1 for all.
    //! Other libraries' owners are dropped for GPU memory, and with this for any kind. It is for callers that hold no
    //! lock, since pinning is otherwise done under some.
    bool dropsOwners{};
    std::size_t bytes{}; //!< Of the allocation that has failed, or 0 if that is not known.
    void const* pool{};  //!< The pool that has refused it, as detail::pool::identify names it, or null if not known.
};

//! A tag is at its limit, so it would not help to stream weights.
class OutOfTagsMemory : public OutOfMemory
{
public:
    using OutOfMemory::OutOfMemory;
};

inline constexpr Shortage kPinnedShortage{MemoryType::kPINNED};

//! The one way to make room. Whatever keeps memory that nobody needs registers here, and whoever runs out asks here.
//! Thread-safe.
class Pressure
{
public:
    //! Room is made in this order, since what one stage gives back may leave the next one's memory idle.
    enum class Stage : std::uint8_t
    {
        kFREED,   //!< Its owner has freed it, and it was only kept for a graph, a capture or the checking mode.
        kCACHES,  //!< It is kept for reuse.
        kPOOLS,   //!< Idle chunks of the pools that caches draw on.
        kWEIGHTS, //!< It is in use, but can be streamed instead. The last resort, and only for a known size.
    };

    //! Gives back what it can of the memory that is short, and tells whether a retry is worth it. It runs on any thread
    //! that allocates, so it must take no lock that is held during an allocation of that memory.
    using Relief = std::function<bool(Shortage const&)>;

    //! For a scope, no room is made on this thread. Whoever allocates under a lock makes one, and retries outside both:
    //! a relief may run a deleter that takes Python's lock, whose holder may be waiting for ours.
    class Pause
    {
    public:
        Pause() noexcept;
        Pause(Pause const&) = delete;
        Pause& operator=(Pause const&) = delete;
        ~Pause();

    private:
        bool mWasPaused;
    };

    //! For the life of the process.
    static void add(Stage stage, Relief relief);

    //! Runs the stages up to `last`, which may wait for the whole device. True if a retry is worth it. Does nothing
    //! when called from within a relief or a Pause, or once the driver is closed.
    static bool makeRoom(Shortage const& shortage, Stage last = Stage::kPOOLS);

    //! Calls `take`. If that runs out of memory and room can be made, calls it again.
    template <typename Take>
    static auto retryIfShort(Shortage const& shortage, Take const& take)
    {
        return retryAtCostOfWeights(shortage, [&] { return retryAfter(Stage::kPOOLS, shortage, take); });
    }

    //! The same for a `take` that has already been given all the room that costs nothing.
    template <typename Take>
    static auto retryAtCostOfWeights(Shortage const& shortage, Take const& take)
    {
        return shortage.bytes != 0 ? retryAfter(Stage::kWEIGHTS, shortage, take) : take();
    }

private:
    template <typename Take>
    static auto retryAfter(Stage last, Shortage const& shortage, Take const& take)
    {
        try
        {
            return take();
        }
        catch (OutOfMemory const& error)
        {
            bool const isHopeless = last == Stage::kWEIGHTS && dynamic_cast<OutOfTagsMemory const*>(&error) != nullptr;
            if (isHopeless || !makeRoom(shortage, last))
            {
                throw;
            }
        }
        return take();
    }
};

//! That of a pool on `device`, or of host pages for -1.
[[nodiscard]] inline Shortage shortageOn(int device, std::size_t bytes = 0, void const* pool = nullptr) noexcept
{
    return {device >= 0 ? MemoryType::kGPU : MemoryType::kCPU, device, false, device >= 0 ? bytes : 0, pool};
}

} // namespace tensorhold
