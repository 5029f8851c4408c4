#pragma once

#include "tensorhold/detail/interop/framework/types.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/tags.h"

#include <functional>
#include <map>
#include <optional>

namespace tensorhold::detail::framework
{

//! Another allocator, as the source of a private pool's memory. Called and destroyed with no lock held, and free to
//! call the driver during a capture.
class SegmentSource
{
public:
    virtual ~SegmentSource() = default;

    //! Null if there is no room.
    [[nodiscard]] virtual void* allocate(std::size_t bytes, Stream stream) = 0;
    //! No queued work uses the segment.
    virtual void free(void* segment, std::size_t bytes, Stream stream) = 0;
};

class AllocatorState;

struct GpuStats
{
    Gauges allocations;
    Gauges allocatedBytes;
    Gauges requestedBytes;
    // These are sampled whenever they are read or memory is given back.
    Gauges activeAllocations; //!< Live or pending.
    Gauges activeBytes;
    Gauges pages; //!< Each segment of a source counts as one.
    Gauges reservedBytes;
    //! A pool that is gone stays, at 0, until its peaks and totals have been reset.
    std::map<PoolId, Gauges> reservedBytesByPool;

    std::int64_t retries{};
    std::int64_t failures{};
};

//! GPU memory by a caching allocator's rules: memory is freed on the stream that allocated it, and requests can be
//! routed to private pools. Thread-safe. A DevicePool serves one of these at a time, and keeps its counts of live
//! memory.
//!
//! A private pool keeps its addresses and pages while it has a user, so the graphs that share it may share memory too.
//! Once it has none, a trim takes its free memory, and so does any GPU allocation of the process that runs out.
class TENSORHOLD_API GpuAllocator
{
public:
    static constexpr std::size_t kRounding = 512;

    using CurrentStream = std::function<Stream(int device)>;
    using PoolOfDevice = std::function<DevicePool&(int device)>;
    using Filter = std::function<bool(cudaStream_t)>;

    //! Makes no driver call. `currentStream` gives a stream that is known to be alive.
    explicit GpuAllocator(CurrentStream currentStream, PoolOfDevice poolOfDevice = &DevicePool::forDevice);
    GpuAllocator(GpuAllocator const&) = delete;
    GpuAllocator& operator=(GpuAllocator const&) = delete;
    ~GpuAllocator();

    //! `bytes` is not 0. Throws OutOfMemory once nothing more can be given back.
    [[nodiscard]] Allocation allocate(std::size_t bytes, Stream stream, std::shared_ptr<void> context = nullptr);
    //! Allocates again at `address`, in the private pool that `stream` is routed to. Throws Error unless the range is
    //! free there, for that stream. Ordinary memory has no such call, since its free pages move.
    [[nodiscard]] Allocation allocateAt(
        void* address, std::size_t bytes, Stream stream, std::shared_ptr<void> context = nullptr);
    //! The allocating stream may reuse the memory at once; all else waits for the whole device. Throws Error
    //! unless a live allocation begins at `address`. In a forked child it does nothing, and returns an empty one.
    Allocation free(void* address);

    //! The usual case of each, for a caller that needs no Allocation and so saves the time to make one. Where the
    //! stream's own lock is not enough they change nothing, and return null or false.
    [[nodiscard]] void* allocateIfHit(std::size_t bytes, Stream stream);
    [[nodiscard]] bool freeIfHit(void* address);

    //! The live allocation that contains `address`. For any but its first byte, this looks at all.
    [[nodiscard]] std::optional<Allocation> find(void const* address) const;

    //! As DevicePool::recordStream. False unless a live allocation begins at `address`.
    bool recordStream(void const* address, Stream stream);
    //! As DevicePool::hold, for memory of any private pool or of any pool of DevicePool::forDevice. Null for other
    //! memory.
    [[nodiscard]] static std::shared_ptr<void> hold(void const* address);

    //! Adds a user to the pool, which is made if it is new. A sleepable tag that is open then becomes its home tag.
    void retainPool(int device, PoolId pool, std::shared_ptr<SegmentSource> source = nullptr);
    //! The home tag of the pool that a request on `stream` would go to, for the caller to allocate under. 0 if there is
    //! none, or if the thread has a tag of its own.
    [[nodiscard]] TagId findHomeTag(Stream stream) const;
    void releasePool(int device, PoolId pool);
    [[nodiscard]] int getUserCount(int device, PoolId pool) const;
    //! Lets ordinary requests use the pool's free memory as a last resort.
    void setLending(int device, PoolId pool, bool isLending);
    //! Gives each of the pool's allocations a segment of its own.
    void setUnsplit(int device, PoolId pool);

    //! Retains the pool, and routes to it the requests on the streams that `filter` accepts. The latest route wins.
    //! `current` is where a capture may be about to begin, and must outlive the route.
    void beginRoute(Stream current, PoolId pool, Filter filter);
    void endRoute(int device, PoolId pool);

    //! A checkpoint of a private pool.
    [[nodiscard]] std::vector<Allocation> listLive(int device, PoolId pool) const;
    //! Makes exactly the allocations of `checkpoint` live, and returns those that were live before. Waits for the
    //! streams recorded on the others.
    std::vector<Allocation> restore(int device, PoolId pool, std::vector<Allocation> const& checkpoint);

    //! The program is about to wait for the whole device, after which all that it has freed there may change streams.
    static void beforeSynchronize(int device);
    //! Gives back what pools without a user have free and, for no `pool`, the idle pages too.
    void trim(PoolId pool = {});
    //! Bounds the device's pool and the sources together. Without `bytes`, the pool's own limit holds again.
    void setLimit(int device, std::optional<std::size_t> bytes);
    //! About the largest request that would succeed.
    [[nodiscard]] std::size_t getRoom(int device, std::size_t freeOnDevice);

    [[nodiscard]] GpuStats getStats(int device);
    //! The allocated and the reserved bytes, in constant time.
    [[nodiscard]] std::pair<std::size_t, std::size_t> getTotals(int device);
    void resetPeaks(int device);
    void resetTotals(int device);
    //! By device and address. Without a `pool`, all memory.
    [[nodiscard]] std::vector<Segment> listSegments(PoolId pool = {});

    //! Throws Error if an invariant does not hold.
    void validate() const;

private:
    std::shared_ptr<AllocatorState> mState;
};

} // namespace tensorhold::detail::framework
