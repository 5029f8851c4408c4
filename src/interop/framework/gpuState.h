#pragma once

#include "interop/framework/privatePool.h"
#include "interop/framework/streams.h"
#include "memory/pool/access.h"

#include <mutex>
#include <thread>
#include <unordered_map>

namespace tensorhold::detail::framework
{

[[nodiscard]] inline Range rangeOf(Block const& block) noexcept
{
    return {toAddress(block.address), toAddress(block.address) + block.size};
}

//! The state behind a GpuAllocator. `mutex` guards all of it, and is never held while the host waits for the device or
//! a source is called. It is taken before a DevicePool's lock.
//!
//! gpuBlocks.cpp hands out and takes back blocks; gpuPieces.cpp fetches and returns the memory of private pools;
//! gpuPools.cpp has their users, routes and checkpoints; gpuReport.cpp has the statistics and the snapshot.
struct GpuAllocator::State
{
    using Lock = std::unique_lock<std::mutex>;

    struct Route
    {
        PrivatePool* pool;
        Filter filter;
        std::thread::id thread;
        std::optional<CudaStream> watched; //!< Vouches for a stream that is not lasting, while the route is open.
    };

    struct Device
    {
        Device(int deviceIndex, DevicePool& devicePool)
            : index{deviceIndex}
            , pool{devicePool}
            , ownLimit{devicePool.getLimit()}
        {
        }

        int index;
        DevicePool& pool;
        std::size_t ownLimit;
        std::optional<std::size_t> limit;
        std::map<PoolId, PrivatePool> privatePools;
        std::vector<Route> routes;
        std::vector<ArenaId> spareArenas;
        std::map<cudaStream_t, ArenaId> streamArenas; //!< For ordinary large blocks.
        std::size_t sourceBytes{};
        GpuStats stats;

        //! Taken before `mutex`, by the one thread that takes a piece from `pool`. Guards `quiet`.
        std::mutex growth;
        //! Runs nothing, so what is allocated on it is idle for every stream and tied to no graph.
        std::optional<CudaStream> quiet;
    };

    struct Record
    {
        Block block;
        Device* device{};
        PrivatePool* pool{}; //!< Null for ordinary memory.
        //! That of a stream that is not lasting, and so may be gone when the block is freed.
        std::unique_ptr<Timeline const> timeline{};
    };

    using Records = std::unordered_map<void const*, Record>;

    // gpuBlocks.cpp
    [[nodiscard]] Lock lock(char const* operation);
    [[nodiscard]] Device& deviceAt(int index);
    [[nodiscard]] Records::iterator recordContaining(void const* address);
    //! Fills in the address and size of `request`, and makes it live.
    Record& add(Device& device, PrivatePool* pool, Range addresses, Block const& request);
    //! The result is valid while the lock is held, and until the next add.
    [[nodiscard]] Record& remove(Records::iterator record);
    //! Each stream places its large blocks in addresses of its own. In shared ones it would wander over far more idle
    //! memory than it needs at once, all of which then waits for the whole device.
    [[nodiscard]] static ArenaId chooseArena(Device& device, Block const& request);
    [[nodiscard]] Block tryAllocate(Lock& guard, Device& device, Block const& request);
    [[nodiscard]] std::optional<Block> borrow(Device& device, Block const& request);
    //! For a want of memory: waits for, and gives back, all that is merely kept.
    void relieve(Lock& guard, Device& device);

    // gpuPieces.cpp. Each may let go of `guard` for a while.
    void grow(Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream);
    void growFromPool(Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream);
    void growFromSource(Lock& guard, Device& device, PrivatePool& pool, std::size_t size, Stream stream);
    //! Gives back the free pieces of the pools without a user: of `only`, unless that is all zeros. Returns the bytes
    //! that went to the device's pool. Only for a trim or a want of memory, since programs go on reading the outputs of
    //! a compiled graph that is gone, which own no block.
    std::size_t releaseUnused(Lock& guard, Device& device, PoolId only = {});
    static void dropIfEmpty(Device& device, PrivatePool& pool);
    static void applyLimit(Lock& guard, Device& device);
    //! For memory that work on any stream may still use.
    static void freeAfterDevice(Device& device, Address block);

    // gpuPools.cpp
    [[nodiscard]] PrivatePool& poolAt(int device, PoolId pool, char const* operation);
    static void awaitPending(Lock& guard, Device& device);

    // gpuReport.cpp
    static void sample(Device& device);
    void listPrivate(Device const& device, PrivatePool const& pool, std::vector<Segment>& segments) const;
    void listOrdinary(Device const& device, std::vector<Segment>& segments) const;

    CurrentStream currentStream;
    PoolOfDevice poolOfDevice;
    std::mutex mutex{};
    Streams streams{};
    std::map<int, Device> devices{};
    Records records{};
    std::vector<Records::node_type> spareNodes{}; //!< So that a hit makes no heap allocation.
};

//! Lets go of a lock for a scope.
class Unlocked
{
public:
    explicit Unlocked(std::unique_lock<std::mutex>& guard)
        : mGuard{guard}
    {
        mGuard.unlock();
    }

    Unlocked(Unlocked const&) = delete;
    Unlocked& operator=(Unlocked const&) = delete;

    ~Unlocked()
    {
        mGuard.lock();
    }

private:
    std::unique_lock<std::mutex>& mGuard;
};

} // namespace tensorhold::detail::framework
