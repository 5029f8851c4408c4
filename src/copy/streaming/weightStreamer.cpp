#include "tensorhold/copy/weightStreamer.h"

#include "copy/streaming/groupLayout.h"
#include "copy/streaming/memoryOffer.h"
#include "copy/streaming/turns.h"
#include "core/sizeMath.h"
#include "lifetime/releases.h"
#include "memory/pool/access.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/core/byteSize.h"

#include <mutex>

namespace tensorhold
{
namespace
{

//! Checks the options too.
DevicePool& findStreamersPool(StreamerOptions const& options)
{
    if (options.otherBytes > std::numeric_limits<std::size_t>::max() / 2)
    {
        fail("WeightStreamer: no budget has room for otherBytes of {}", options.otherBytes);
    }
    auto& pool = options.pool != nullptr ? *options.pool : DevicePool::forDevice(ensureContext());
    if (pool.getDevice() < 0 || !PageSource::forDevice(pool.getDevice())->canMap())
    {
        fail("WeightStreamer: it needs the pool of a GPU that has virtual memory");
    }
    return pool;
}

} // namespace

//! The parts, their lock, and their part in making room.
class WeightStreamer::State
{
public:
    State(std::span<WeightGroup const> groups, StreamerOptions const& givenOptions)
        : options{givenOptions}
        , pool{findStreamersPool(options)}
        , source{PageSource::forDevice(pool.getDevice())}
        , layout{groups}
        , store{pool, layout.sizes, source->getGranularity()}
        , keeper{store, layout.listDemands(source->getGranularity()), source->getGranularity(), options.otherBytes}
        , check{store, pool.getDevice(), groups.size()}
        , turns{store, keeper, options.checksWrites ? &check : nullptr, groups.size()}
    {
    }

    //! Ends the construction. From now on it reports rearrangements, and may yield.
    static void open(std::shared_ptr<State> const& state)
    {
        state->mIsOpen = true;
        if (state->options.yieldsMemory)
        {
            // The reference keeps it if `afterRearranging` destroys the streamer.
            state->offer.emplace(
                [weak = std::weak_ptr{state}](Shortage const& shortage) { return weak.lock()->yield(shortage); });
        }
    }

    [[nodiscard]] std::unique_lock<std::mutex> lock()
    {
        static_cast<void>(driver()); // Throws in a forked child, which may have inherited the lock.
        return std::unique_lock{mMutex};
    }

    //! Runs a step that can be repeated under the lock, and again if it lacked memory that can be found.
    template <typename Step>
    void change(Step const& step)
    {
        auto const attempt = [&] { runLocked(step); };
        Pressure::retryIfShort(kPinnedShortage, [&] { Pressure::retryIfShort(shortageOn(pool.getDevice()), attempt); });
    }

    void checkGroup(std::size_t group, char const* operation) const
    {
        if (group >= layout.sizes.size())
        {
            fail("WeightStreamer::{}: there is no group {}, since there are {}", operation, group, layout.sizes.size());
        }
    }

    void checkStream(StreamScope const& scope, char const* operation) const
    {
        if (scope.getDevice() != pool.getDevice())
        {
            fail("WeightStreamer::{}: the stream is of device {}, and the weights are on device {}", operation,
                scope.getDevice(), pool.getDevice());
        }
    }

    StreamerOptions const options;
    DevicePool& pool;
    std::unique_ptr<PageSource> const source;
    streaming::GroupLayout const layout;
    streaming::GroupStore store;
    streaming::BudgetKeeper keeper;
    streaming::WriteCheck check;
    streaming::Turns turns;
    std::optional<streaming::MemoryOffer> offer;

private:
    template <typename Step>
    void runLocked(Step const& step)
    {
        auto guard = lock();
        auto const before = keeper.countRearrangements();
        auto const unlockAndTell = [&]
        {
            bool const hasRearranged = keeper.countRearrangements() != before;
            guard.unlock();
            if (hasRearranged && mIsOpen && options.afterRearranging)
            {
                options.afterRearranging();
            }
        };
        try
        {
            Pressure::Pause const pause;
            step();
        }
        catch (...)
        {
            unlockAndTell();
            throw;
        }
        unlockAndTell();
    }

    bool yield(Shortage const& shortage)
    {
        // The pool rounds a request up to pages, and the driver needs some memory to map them.
        constexpr std::size_t kMargin = 32 * kMiB;
        bool hasYielded = false;
        auto const step = [&]
        {
            auto const stats = pool.getStats();
            // Another pool gains only what the card does.
            bool const isOurs = shortage.pool == nullptr || shortage.pool == detail::pool::identify(pool);
            auto const limit = isOurs ? pool.getLimit() : PoolOptions::kNoLimit;
            auto const room = std::min(subtractOrZero(limit, stats.reservedBytes), source->getAvailable());
            // With room to spare the cause is another, such as that pool's limit.
            if (!turns.getGraphs().exist() && subtractOrZero(room, kMargin) < shortage.bytes)
            {
                DeviceGuard const guard{pool.getDevice()};
                auto const unusedBytes = subtractOrZero(stats.reservedBytes, stats.usedBytes + stats.heldBytes);
                hasYielded
                    = keeper.yield(subtractOrZero(shortage.bytes, room + unusedBytes), shortage.bytes + kMargin - room);
            }
        };
        if (shortage.device == mDevice)
        {
            detail::logFailure([&] { runLocked(step); });
        }
        return hasYielded;
    }

    int const mDevice = pool.getDevice();
    bool mIsOpen{};
    std::mutex mMutex;
};

std::size_t WeightStreamer::findLeastBudget(std::span<WeightGroup const> groups, StreamerOptions const& options)
{
    auto const granularity = PageSource::forDevice(findStreamersPool(options).getDevice())->getGranularity();
    auto demands = streaming::GroupLayout{groups}.listDemands(granularity);
    return streaming::BudgetPlanner{std::move(demands), granularity}.getLeastBudget() + options.otherBytes;
}

WeightStreamer::WeightStreamer(
    std::span<WeightGroup const> groups, std::size_t budget, StreamerOptions const& options, StreamRef stream)
    : mState{std::make_shared<State>(groups, options)}
{
    auto const device = mState->pool.getDevice();
    DeviceGuard const guard{device};
    StreamScope const scope{stream};
    mState->checkStream(scope, "WeightStreamer");
    if (scope.isCapturing())
    {
        fail("WeightStreamer: it cannot be made in a capture");
    }
    loadCopyKernels(device);
    setBudget(budget);
    for (std::size_t group = 0; group < groups.size(); ++group)
    {
        auto const& tensors = groups[group].tensors;
        if (std::ranges::none_of(tensors, [](TensorRef const& tensor) { return tensor.data != nullptr; }))
        {
            continue;
        }
        acquire(group, stream);
        try
        {
            for (std::size_t index = 0; index < tensors.size(); ++index)
            {
                if (tensors[index].data != nullptr)
                {
                    copy(tensors[index], getTensor(group, index), stream);
                }
            }
            scope.synchronize();
        }
        catch (...)
        {
            cleanUp([device] { Fence::awaitDevice(device); });
            throw;
        }
        release(group, stream, WeightUse::kWRITTEN);
        if (!isResident(group))
        {
            mState->change([&] { mState->store.save(group); });
        }
    }
    State::open(mState);
}

WeightStreamer::~WeightStreamer()
{
    if (isDriverClosed())
    {
        // Its locks may be a parent's, and its streams are gone.
        static_cast<void>(new std::shared_ptr{std::move(mState)}); // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
        return;
    }
    mState->offer.reset();
    detail::logFailure(
        [this]
        {
            auto guard = mState->lock();
            auto graphs = mState->turns.getGraphs().exist() ? mState->turns.getGraphs().listUses() : UseSet{};
            bool const isAnyHeld = mState->keeper.isAnyHeld();
            guard.unlock();
            if (isAnyHeld)
            {
                cleanUp([this] { Fence::awaitDevice(mState->pool.getDevice()); });
            }
            if (graphs.waitsForGraph())
            {
                releaseAfter(std::move(graphs), [state = std::move(mState)]() mutable { state.reset(); });
            }
        });
}

TensorRef WeightStreamer::getTensor(std::size_t group, std::size_t index) const
{
    mState->checkGroup(group, "getTensor");
    auto const& tensors = mState->layout.tensors[group];
    if (index >= tensors.size())
    {
        fail("WeightStreamer::getTensor: group {} has no tensor {}, since it has {}", group, index, tensors.size());
    }
    auto ref = tensors[index].ref;
    ref.data = toPointer(mState->store.getAddresses(group).begin + tensors[index].offset);
    ref.memory = MemoryType::kGPU;
    ref.device = mState->pool.getDevice();
    return ref;
}

void WeightStreamer::acquire(std::size_t group, StreamRef stream)
{
    mState->checkGroup(group, "acquire");
    DeviceGuard const guard{mState->pool.getDevice()};
    StreamScope const scope{stream};
    mState->checkStream(scope, "acquire");
    mState->change([&] { mState->turns.acquire(group, scope); });
}

bool WeightStreamer::release(std::size_t group, StreamRef stream, WeightUse use)
{
    mState->checkGroup(group, "release");
    std::optional<DeviceGuard> guard;
    std::optional<StreamScope> scope;
    try
    {
        guard.emplace(mState->pool.getDevice());
        mState->checkStream(scope.emplace(stream), "release");
    }
    catch (Error const&)
    {
        auto const lock = mState->lock();
        mState->turns.releaseAfterDevice(group, mState->pool.getDevice(), use);
        throw;
    }
    auto const lock = mState->lock();
    Pressure::Pause const pause;
    return mState->turns.release(group, *scope, use);
}

void WeightStreamer::setBudget(std::size_t bytes)
{
    DeviceGuard const guard{mState->pool.getDevice()};
    mState->change(
        [&]
        {
            if (mState->turns.getGraphs().exist())
            {
                fail("WeightStreamer::setBudget: the budget cannot change while a graph uses the weights; destroy the "
                     "graph first");
            }
            mState->turns.settleWrites();
            mState->keeper.setBudget(bytes);
        });
}

void WeightStreamer::prefer(std::span<std::size_t const> groups)
{
    std::ranges::for_each(groups, [this](std::size_t group) { mState->checkGroup(group, "prefer"); });
    DeviceGuard const guard{mState->pool.getDevice()};
    mState->change(
        [&]
        {
            if (!mState->turns.getGraphs().exist())
            {
                mState->keeper.prefer(groups);
            }
        });
}

bool WeightStreamer::isResident(std::size_t group) const
{
    mState->checkGroup(group, "isResident");
    auto const lock = mState->lock();
    return mState->store.isResident(group);
}

StreamerStats WeightStreamer::getStats() const
{
    StreamerStats stats;
    auto const lock = mState->lock();
    mState->store.report(stats);
    mState->keeper.report(stats);
    mState->turns.report(stats);
    for (auto* const bytes : {&stats.gpuBytes, &stats.peakGpuBytes, &stats.residentBytes})
    {
        *bytes += mState->options.otherBytes;
    }
    return stats;
}

} // namespace tensorhold
