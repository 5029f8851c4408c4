#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>

namespace tensorhold
{

namespace detail::pool
{
class Pool;
} // namespace detail::pool

//! What a DevicePool's pages are made of.
enum class PageKind : std::int32_t
{
    kGPU,  //!< CUDA virtual memory, or plain driver allocations on a device without it.
    kHOST, //!< Private memory of the host. Needs no driver, and ignores streams.
};

//! Names a part of a pool that has addresses and whole pages of its own.
enum class ArenaId : std::uint32_t
{
    kDEFAULT = 0
};

//! What a hold's owner depends on.
enum class HoldOn : std::int32_t
{
    kPAGES,   //!< These very pages, as a registration does. The block's tag cannot sleep.
    kADDRESS, //!< The address and contents, as a kernel argument in a graph does. Those outlast a sleep.
};

//! Where a DevicePool gets its pages, and how many it may have.
struct PoolOptions
{
    static constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

    PageKind pages = PageKind::kGPU;
    //! The current device if absent.
    std::optional<int> device{};
    //! The most bytes to reserve. If absent: `TENSORHOLD_LIMIT`, or no limit.
    std::optional<std::size_t> limit{};
};

//! What a DevicePool holds now, and what it has done so far.
struct PoolStats
{
    std::size_t liveBytes{};     //!< What live blocks asked for.
    std::size_t usedBytes{};     //!< The same, with each block rounded up to DevicePool::kAlignment.
    std::size_t heldBytes{};     //!< Freed, but kept for a graph, a hold or a recorded stream.
    std::size_t reservedBytes{}; //!< All pages.
    std::size_t peakLiveBytes{};
    std::size_t peakReservedBytes{};
    std::uint64_t allocations{};
    std::uint64_t frees{};
    std::uint64_t misses{}; //!< Allocations that the stream's own free blocks could not serve.
    std::uint64_t pagesCreated{};
    std::uint64_t pagesMoved{};
    std::uint64_t pagesReleased{};
    std::uint64_t streamWaits{}; //!< Times that a stream was made to wait for another's memory, at the limit.
    std::uint64_t hostWaits{};   //!< Times that the host waited for it in place of growing; see setPatience.
    std::size_t sleepingBytes{}; //!< What the blocks of sleeping tags asked for. No other field has their bytes.
};

//! A stream-ordered, thread-safe pool that moves idle pages to the addresses where they are needed.
//!
//! A block may be used on the stream that allocated it at once. Its allocation and its uses must be ordered before its
//! free on the freeing stream, or be announced with recordStream or hold. Live data never moves. A null stream is the
//! default stream of the pool's device; in recordStream and recordUse, of the current device.
class TENSORHOLD_API DevicePool
{
public:
    static constexpr std::size_t kAlignment = 256;
    static constexpr std::size_t kLargestAlignment = std::size_t{2} << 20;

    //! Keeps a block's address and pages from reuse, even after the block is freed.
    class Hold
    {
    public:
        Hold() = default;
        Hold(Hold&&) noexcept = default;
        Hold& operator=(Hold&&) noexcept = default;
        Hold(Hold const&) = delete;
        Hold& operator=(Hold const&) = delete;
        ~Hold() = default;

        //! Lets go. Whatever the hold stood for must be done with the block.
        void reset() noexcept
        {
            mToken.reset();
        }

    private:
        friend class DevicePool;

        std::shared_ptr<void const> mToken;
    };

    //! The process's pool for `device`, made on first use and never destroyed.
    [[nodiscard]] static DevicePool& forDevice(int device);

    //! The process's pool, among those of forDevice, whose addresses include `address`. Null if there is none.
    [[nodiscard]] static DevicePool* owning(void const* address) noexcept;

    //! A pool of the caller's own. Reserves nothing until first use.
    explicit DevicePool(PoolOptions const& options = {});
    DevicePool(DevicePool const&) = delete;
    DevicePool& operator=(DevicePool const&) = delete;
    //! Waits for the work queued before each free, then releases all pages, those of live blocks too.
    ~DevicePool();

    //! Null for 0 bytes. The block gets the thread's tag, and by default a sleepable tag's arena. Throws OutOfMemory at
    //! the pool's or the tag's limit or when the device is full, and Error while the tag sleeps.
    [[nodiscard]] void* allocate(std::size_t bytes, StreamRef stream = {}, ArenaId arena = ArenaId::kDEFAULT);

    //! The same at a multiple of `alignment`, which is 0 or a power of two up to kLargestAlignment. The padding stays
    //! free. A block that would not fit in 1 MiB with its padding counts as larger than that.
    [[nodiscard]] void* allocateAligned(
        std::size_t bytes, std::size_t alignment, StreamRef stream = {}, ArenaId arena = ArenaId::kDEFAULT);

    //! For a library that names no stream, in place of cudaMalloc: no queued work uses the block, so any stream may.
    [[nodiscard]] void* allocateForAnyStream(std::size_t bytes, std::size_t alignment = kAlignment);

    //! Grows, in a few large pages, for blocks of these sizes that `stream` is about to allocate. That is quicker than
    //! growing for each. Does nothing if there is no room.
    void prepare(std::span<std::size_t const> sizes, StreamRef stream = {});

    //! Null does nothing. Throws Error unless `block` is what allocate returned and is still live. If the driver fails,
    //! the block is freed all the same, and the error is thrown.
    void free(void* block, StreamRef stream = {});

    //! The same in place of cudaFree, but without blocking: reuse waits for all work queued on the device so far.
    void freeAfterDevice(void* block);

    //! Says that `stream` uses the live block that contains `address`. Once freed, the block is not reused until the
    //! work queued on `stream` by then is done. If `stream` is capturing, the block is kept until the graph is gone.
    void recordStream(void const* address, StreamRef stream);

    //! As recordStream, for work that is already queued on `stream`. Cheaper for a foreign stream, whose later work
    //! need not be waited for. Returns false, and does nothing, if no live block contains `address`.
    bool recordUse(void const* address, StreamRef stream);

    //! For uses that the pool cannot see, such as a kernel argument in a graph or an RDMA registration.
    [[nodiscard]] Hold hold(void const* address, HoldOn what = HoldOn::kPAGES);

    [[nodiscard]] ArenaId createArena();
    //! Waits for the arena's pending frees and releases its pages. Throws Error while one of its blocks is live or
    //! held.
    void destroyArena(ArenaId arena);

    //! Lets `peer` read and write all of the pool's memory, present and future.
    void enablePeerAccess(int peer);

    //! Waits for pending frees, and releases idle pages until at most `keepBytes` are reserved or none is left. A
    //! block recorded on a foreign stream stays while a capture is in progress, which a wait for it would ruin.
    //! On a GPU it also frees what was kept outside the pool for a graph or a capture that is over.
    void trim(std::size_t keepBytes = 0);

    //! Trims to `bytes` as far as live blocks allow. No page is created beyond it.
    void setLimit(std::size_t bytes);
    [[nodiscard]] std::size_t getLimit() const;

    //! Lets `allocate` block the host for up to this long, for other streams' memory, before the pool grows to far more
    //! than its peak use. That bounds what a host that runs ahead of several streams costs. The default is 0.
    void setPatience(std::chrono::milliseconds patience);

    //! -1 for host pages.
    [[nodiscard]] int getDevice() const noexcept;

    [[nodiscard]] PoolStats getStats() const;
    //! Restarts the peaks, those of its tags too, from the present values.
    void resetPeaks();

    //! Checks every invariant, and throws Error naming the first that is broken. Takes time linear in the blocks.
    void validate() const;

private:
    friend class detail::pool::Pool;

    std::shared_ptr<detail::pool::Pool> mPool;
};

} // namespace tensorhold
