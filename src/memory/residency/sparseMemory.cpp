#include "tensorhold/memory/sparseMemory.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "core/profilerRange.h"
#include "core/sizeMath.h"
#include "memory/residency/awakeScope.h"
#include "memory/residency/ownedReservation.h"
#include "memory/residency/zeroer.h"
#include "memory/runtime/addressMap.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/memoryCounters.h"

#include <bit>

namespace tensorhold
{
namespace
{

constexpr std::size_t kSmallestSparsePage = 2 * kMiB;
//! A page costs the same driver calls at any size, so by default pages grow with the memory.
constexpr std::size_t kDefaultSparsePages = 512;

std::size_t choosePageBytes(std::size_t bytes, std::optional<std::size_t> asked)
{
    using detail::pool::kLargestPage;
    if (asked && (!std::has_single_bit(*asked) || *asked < kSmallestSparsePage || *asked > kLargestPage))
    {
        fail("SparseMemory: a page size is a power of two from {} to {}, not {} bytes",
            formatByteSize(kSmallestSparsePage), formatByteSize(kLargestPage), *asked);
    }
    return asked.value_or(std::bit_floor(std::clamp(bytes / kDefaultSparsePages, kSmallestSparsePage, kLargestPage)));
}

} // namespace

std::atomic<std::size_t> detail::gSparseMemories{0};

//! Invariant: what is committed is whole pages of `pageBytes`, and MemoryCounters has their bytes.
class SparseMemory::State
{
public:
    State(std::size_t size, DevicePool& pool, std::size_t pageSize)
        : reservation{pool, size, pageSize, "SparseMemory"}
        , bytes{size}
        , pageBytes{pageSize}
        , mZeroer{pool.getDevice()}
    {
        ++detail::gSparseMemories;
    }

    State(State const&) = delete;
    State& operator=(State const&) = delete;

    ~State()
    {
        MemoryCounters::getInstance().deallocate(reservation.getMemoryType(), mCountedBytes);
        std::scoped_lock const guard{forkSafeMutex<SparseMemory>()};
        all().extract(reservation.getBase());
        --detail::gSparseMemories;
    }

    //! Under forkSafeMutex<SparseMemory>.
    static AddressMap<std::weak_ptr<State>>& all()
    {
        static auto& states = *new AddressMap<std::weak_ptr<State>>;
        return states;
    }

    //! Throws Error, naming `operation`, unless `range` lies within the memory.
    [[nodiscard]] Range toAddresses(ByteRange range, char const* operation) const
    {
        if (range.offset > bytes || range.size > bytes - range.offset)
        {
            fail("{}: {} bytes from offset {} do not fit in sparse memory of {} bytes", operation, range.size,
                range.offset, bytes);
        }
        return {reservation.getBase() + range.offset, reservation.getBase() + range.offset + range.size};
    }

    //! The addresses of `ranges`, in order and apart. With `isWidened`, each first grows to whole pages.
    [[nodiscard]] std::vector<Range> unite(
        std::span<ByteRange const> ranges, bool isWidened, char const* operation) const
    {
        std::vector<Range> addresses;
        for (auto const range : ranges)
        {
            if (auto const each = toAddresses(range, operation); !each.empty())
            {
                bool const fillsLastPage = isWidened || range.offset + range.size == bytes;
                addresses.push_back(
                    {isWidened ? pageBelow(each.begin) : each.begin, fillsLastPage ? pageAbove(each.end) : each.end});
            }
        }
        return uniteRanges(std::move(addresses));
    }

    void commit(std::span<Range const> pages)
    {
        refuseIfInherited("commit");
        std::array<void const*, 1> const base{toPointer(reservation.getBase())};
        AwakeScope const awake{"commit", base};
        std::scoped_lock const guard{mMutex};
        reservation.requireHostRoom(reservation->countUncommittedBytes(pages), "commit");
        auto commit = reservation->commit(pages, "commit");
        try
        {
            if (!commit.added.empty())
            {
                mZeroer.zero(commit);
            }
        }
        catch (...)
        {
            reservation->decommit(commit.added, Cause::kDROPPED);
            throw;
        }
        updateCounters();
    }

    void decommit(std::span<Range const> ranges)
    {
        refuseIfInherited("decommit");
        std::vector<Range> pages;
        for (auto const range : ranges)
        {
            if (Range const inner{pageAbove(range.begin), pageBelow(range.end)}; inner.begin < inner.end)
            {
                pages.push_back(inner);
            }
        }
        std::scoped_lock const guard{mMutex};
        std::ranges::for_each(pages, [this](Range each) { refuseIfPinned(each); });
        reservation->decommit(pages, Cause::kASKED);
        updateCounters();
    }

    OwnedReservation reservation;
    std::size_t bytes;
    std::size_t pageBytes;

private:
    using Cause = detail::pool::Reservation::Cause;

    [[nodiscard]] Address pageBelow(Address address) const noexcept
    {
        return address - (address - reservation.getBase()) % pageBytes;
    }

    [[nodiscard]] Address pageAbove(Address address) const noexcept
    {
        return pageBelow(address + pageBytes - 1);
    }

    void refuseIfInherited(char const* operation) const
    {
        if (reservation.isInherited())
        {
            failForked(operation);
        }
    }

    void refuseIfPinned(Range pages) const
    {
        if (auto const run = reservation.findPinned(pages); !run.empty())
        {
            fail("decommit: bytes {} to {} of the sparse tensor at {:#x} have pinned memory; unpin it first",
                run.begin - reservation.getBase(), run.end - reservation.getBase(), reservation.getBase());
        }
    }

    void updateCounters()
    {
        auto const committed = reservation->getCommittedBytes();
        auto const before = std::exchange(mCountedBytes, committed);
        if (committed > before)
        {
            MemoryCounters::getInstance().allocate(reservation.getMemoryType(), committed - before);
        }
        else if (committed < before)
        {
            MemoryCounters::getInstance().deallocate(reservation.getMemoryType(), before - committed);
        }
    }

    //! Held until new pages are zeroed, so that another thread that commits them too cannot use them before.
    std::mutex mMutex;
    Zeroer mZeroer;
    std::size_t mCountedBytes{};
};

SparseMemory::SparseMemory(
    std::size_t bytes, MemoryType memory, std::optional<int> device, std::optional<std::size_t> pageBytes)
    : SparseMemory{bytes, OwnedReservation::findPool(memory, device, "SparseMemory"), pageBytes}
{
}

SparseMemory::SparseMemory(std::size_t bytes, DevicePool& pool, std::optional<std::size_t> pageBytes)
    : mState{std::make_shared<State>(bytes, pool, choosePageBytes(bytes, pageBytes))}
{
    std::scoped_lock const guard{forkSafeMutex<SparseMemory>()};
    State::all().insert(mState->reservation->getAddresses(), mState);
}

SparseMemory::SparseMemory(std::shared_ptr<State> state) noexcept
    : mState{std::move(state)}
{
}

std::optional<SparseMemory> SparseMemory::containing(void const* address)
{
    if (!detail::hasSparseMemory())
    {
        return std::nullopt;
    }
    std::scoped_lock const guard{forkSafeMutex<SparseMemory>()};
    auto const* const entry = State::all().find(toAddress(address));
    auto state = entry != nullptr ? entry->value.lock() : nullptr;
    return state ? std::optional{SparseMemory{std::move(state)}} : std::nullopt;
}

void SparseMemory::commit(std::span<ByteRange const> ranges) const
{
    ProfilerRange const range{"commit"};
    auto const pages = mState->unite(ranges, true, "commit");
    Pressure::retryIfShort(shortageOn(getDevice()), [&] { mState->commit(pages); });
}

void SparseMemory::decommit(std::span<ByteRange const> ranges) const
{
    ProfilerRange const range{"decommit"};
    mState->decommit(mState->unite(ranges, false, "decommit"));
}

std::optional<ByteRange> SparseMemory::findUncommitted(std::span<ByteRange const> ranges) const
{
    std::vector<Range> addresses(ranges.size());
    std::ranges::transform(
        ranges, addresses.begin(), [this](ByteRange range) { return mState->toAddresses(range, "SparseMemory"); });
    auto const missing = mState->reservation->findUncommitted(addresses);
    return missing.empty() ? std::nullopt
                           : std::optional{ByteRange{missing.begin - mState->reservation.getBase(), missing.size()}};
}

void SparseMemory::checkCommitted(char const* operation, std::span<ByteRange const> ranges) const
{
    if (auto const missing = findUncommitted(ranges))
    {
        fail("{}: bytes {} to {} of the sparse tensor at {} have no pages; commit them first", operation,
            missing->offset, missing->offset + missing->size, data());
    }
}

std::size_t SparseMemory::getCommittedBytes() const
{
    return mState->reservation->getCommittedBytes();
}

void* SparseMemory::data() const noexcept
{
    return toPointer(mState->reservation.getBase());
}

std::size_t SparseMemory::getBytes() const noexcept
{
    return mState->bytes;
}

std::size_t SparseMemory::getPageBytes() const noexcept
{
    return mState->pageBytes;
}

MemoryType SparseMemory::getMemoryType() const noexcept
{
    return mState->reservation.getMemoryType();
}

int SparseMemory::getDevice() const noexcept
{
    return mState->reservation.getDevice();
}

} // namespace tensorhold
