// Each driver call of each of the pool's paths fails in turn.

#include "memory/pool/fixtures.h"
#include "support/blockedStream.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/device/device.h"

#include <functional>
#include <optional>

namespace tensorhold::test
{
namespace
{

//! Without the events and streams, of which the library keeps spares.
LiveObjects liveMemory()
{
    auto live = liveObjects();
    live.events = 0;
    live.streams = 0;
    return live;
}

//! One run of a scenario, on a new pool. Only calls made through `attempt` can fail.
class Trial
{
public:
    Trial(InjectedFault& fault, StreamKind kind)
        : stream{kind}
        , mFault{fault}
    {
    }

    //! Makes `call`, and expects an error that names the driver's function if and only if it meets the fault. Returns
    //! whether it succeeded.
    bool attempt(std::function<void()> const& call)
    {
        bool const firedBefore = mFault.fired();
        std::optional<std::string> message;
        mFault.arm();
        try
        {
            call();
        }
        catch (Error const& error)
        {
            message = error.what();
        }
        mFault.disarm();

        if (firedBefore || !mFault.fired())
        {
            EXPECT_EQ(message, std::nullopt);
        }
        else if (message)
        {
            EXPECT_NE(message->find(mFault.function()), std::string::npos) << *message;
        }
        else
        {
            EXPECT_TRUE(mayGoUnreported(mFault.function())) << mFault.function() << " failed, and nothing was thrown";
        }
        pool.validate();
        return !message;
    }

    //! For a call that can be made again after a failure, and must then succeed.
    void retry(std::function<void()> const& call)
    {
        if (!attempt(call))
        {
            call();
            pool.validate();
        }
    }

    [[nodiscard]] Span allocate(std::size_t bytes, StreamRef on, ArenaId arena = ArenaId::kDEFAULT)
    {
        Span block;
        auto const live = pool.getStats().liveBytes;
        retry([&] { block = take(pool, bytes, on, arena); });
        EXPECT_EQ(pool.getStats().liveBytes, live + bytes);
        return block;
    }

    bool free(Span block, StreamRef on)
    {
        auto const live = pool.getStats().liveBytes;
        bool const succeeded = attempt([&] { pool.free(block.data, on); });
        EXPECT_EQ(pool.getStats().liveBytes, live - block.bytes) << "a block is freed even if the driver fails";
        return succeeded;
    }

    DevicePool pool{{.limit = PoolOptions::kNoLimit}};
    CudaStream other;
    AnyStream stream;

private:
    //! A destructor can only log that it could not restore the thread, and a fast path leaves a failed query for the
    //! slow path to repeat.
    [[nodiscard]] static bool mayGoUnreported(std::string const& function)
    {
        return function == "cuThreadExchangeStreamCaptureMode" || function == "cuCtxSetCurrent"
            || function == "cuStreamIsCapturing" || function == "cuStreamGetId";
    }

    InjectedFault& mFault;
};

class PoolFault : public testing::TestWithParam<StreamKind>
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("it injects faults");
    }

    //! `scenario` frees all that it allocates. The pool must then serve again, and give everything back.
    static void failEachCallOf(std::function<void(Trial&)> const& scenario)
    {
        auto const faults = failEachCallInTurn(
            [&](InjectedFault& fault)
            {
                fault.disarm();
                auto const before = liveMemory();
                {
                    Trial trial{fault, GetParam()};
                    ASSERT_NO_THROW(scenario(trial)) << fault.function();
                    ASSERT_NO_THROW(expectItStillWorks(trial)) << fault.function();
                }
                EXPECT_EQ(liveMemory(), before) << fault.function();
            });
        EXPECT_GT(faults, 0U);
    }

    static void expectItStillWorks(Trial& trial)
    {
        for (auto const bytes : {kSmall, kLarge})
        {
            auto const block = take(trial.pool, bytes, trial.stream);
            EXPECT_TRUE(holds(filled(endOf(block), 9, trial.stream), 9));
            trial.pool.free(block.data, trial.stream);
        }
        EXPECT_TRUE(trimsToNothing(trial.pool));
    }

    //! Hundreds of runs that each filled whole blocks would be slow.
    [[nodiscard]] static Span endOf(Span block)
    {
        return {block.at(block.bytes - kKiB), kKiB};
    }

    //! Frees a block that `stream` will fill with 1 once it runs.
    static void freeWithWorkQueued(Trial& trial, Span block)
    {
        fill(endOf(block), 1, trial.stream);
        trial.free(block, trial.stream);
    }

    //! Expects that `other` gets no memory that `stream` has yet to fill.
    static void expectOtherIsKeptApart(Trial& trial, StreamGate& gate)
    {
        auto const block = trial.allocate(kLarge, trial.other);
        fill(endOf(block), 2, trial.other);
        if (trial.pool.getStats().streamWaits == 0)
        {
            trial.other.synchronize();
        }
        gate.release();
        require(cuCtxSynchronize());
        EXPECT_TRUE(holds(endOf(block), 2));
        trial.free(block, trial.other);
    }
};

INSTANTIATE_TEST_SUITE_P(, PoolFault, testing::Values(StreamKind::kOWN, StreamKind::kRAW),
    [](auto const& test) { return nameOf(test.param); });

TEST_P(PoolFault, WhileGrowingAndTrimming)
{
    failEachCallOf(
        [](Trial& trial)
        {
            auto const small = trial.allocate(kSmall, trial.stream);
            auto const large = trial.allocate(kLarge, trial.stream);
            fill(small, 1, trial.stream);
            freeWithWorkQueued(trial, large);
            trial.retry([&] { trial.pool.trim(); });
            synchronize(trial.stream);
            EXPECT_TRUE(holds(small, 1));
            trial.free(small, trial.stream);
        });
}

TEST_P(PoolFault, WhileMovingBusyPages)
{
    failEachCallOf(
        [](Trial& trial)
        {
            trial.pool.setLimit(Checkerboard::kLimit);
            Checkerboard const board{trial.pool, trial.stream};
            auto const kept = filled(endOf(board.kept.front()), 3, trial.stream);
            StreamGate gate{trial.stream};
            for (auto const hole : board.holes)
            {
                freeWithWorkQueued(trial, hole);
            }
            auto const joined = trial.allocate(Checkerboard::kJoined, trial.stream);
            EXPECT_GT(trial.pool.getStats().pagesMoved, 0U);
            fill(endOf(joined), 2, trial.stream);
            gate.release();
            synchronize(trial.stream);
            EXPECT_TRUE(holds(endOf(joined), 2));
            EXPECT_TRUE(holds(kept, 3));

            // This one needs the places of the old mappings.
            trial.free(joined, trial.stream);
            freeAll(trial.pool, board.kept, trial.stream);
            trial.free(trial.allocate(Checkerboard::kLimit, trial.stream), trial.stream);
        });
}

TEST_P(PoolFault, WhileAnotherStreamIsHeldUp)
{
    for (auto const limit : {kLarge, PoolOptions::kNoLimit})
    {
        failEachCallOf(
            [limit](Trial& trial)
            {
                trial.pool.setLimit(limit);
                auto const block = take(trial.pool, kLarge, trial.stream);
                StreamGate gate{trial.stream};
                freeWithWorkQueued(trial, block);
                expectOtherIsKeptApart(trial, gate);
            });
    }
}

TEST_P(PoolFault, WhileABlockWaitsForARecordedStream)
{
    for (bool const untilFreed : {true, false})
    {
        failEachCallOf(
            [untilFreed](Trial& trial)
            {
                trial.pool.setLimit(kLarge);
                auto const block = take(trial.pool, kLarge, trial.other);
                StreamGate gate{trial.stream};
                fill(endOf(block), 1, trial.stream);
                trial.retry(
                    [&]
                    {
                        untilFreed ? trial.pool.recordStream(block.data, trial.stream)
                                   : static_cast<void>(trial.pool.recordUse(block.data, trial.stream));
                    });
                trial.free(block, trial.other);
                expectOtherIsKeptApart(trial, gate);
            });
    }
}

TEST_P(PoolFault, DuringACapture)
{
    failEachCallOf(
        [](Trial& trial)
        {
            auto const older = take(trial.pool, kLarge, trial.stream);
            CapturedGraph graph{trial.stream};
            auto const newer = trial.allocate(kLarge, trial.stream);
            freeWithWorkQueued(trial, newer);
            fill(endOf(older), 1, trial.stream);
            // If this fails, the pool may not have learnt of the capture, and the graph must not be launched.
            bool const isKept = trial.free(older, trial.stream);
            graph.end();
            trial.retry([&] { trial.pool.trim(); });
            if (isKept)
            {
                graph.launch(trial.stream);
                synchronize(trial.stream);
                EXPECT_TRUE(holds(endOf(newer), 1));
                EXPECT_TRUE(holds(endOf(older), 1));
            }
            EXPECT_GE(trial.pool.getStats().reservedBytes, newer.bytes);
            graph.reset();
        });
}

TEST_P(PoolFault, WhileDestroyingAnArena)
{
    failEachCallOf(
        [](Trial& trial)
        {
            trial.pool.setLimit(2 * kLarge);
            auto const arena = trial.pool.createArena();
            freeWithWorkQueued(trial, take(trial.pool, 2 * kLarge, trial.stream, arena));
            auto const moved = trial.allocate(kLarge, trial.stream);
            trial.retry([&] { trial.pool.destroyArena(arena); });
            EXPECT_TRUE(holds(filled(endOf(moved), 2, trial.stream), 2));
            trial.free(moved, trial.stream);
        });
}

TEST_P(PoolFault, WhileOpeningToAPeer)
{
    SKIP_UNLESS_DEVICES(2);
    failEachCallOf(
        [](Trial& trial)
        {
            auto const block = take(trial.pool, kLarge, trial.stream);
            trial.retry([&] { trial.pool.enablePeerAccess(1); });
            common::setDevice(1);
            CudaStream const peer;
            EXPECT_TRUE(holds(filled(endOf(block), 1, peer), 1));
            // From another device, so that the switch of context can fail too.
            trial.free(trial.allocate(kSmall, trial.stream), trial.stream);
            common::setDevice(0);
            trial.free(block, trial.stream);
        });
}

TEST_P(PoolFault, WithoutVirtualMemory)
{
    AlteredDevice const plain{{.virtualMemory = false}};
    common::setDevice(plain.device());
    failEachCallOf(
        [](Trial& trial)
        {
            trial.pool.setLimit(3 * kLarge);
            freeWithWorkQueued(trial, trial.allocate(kLarge, trial.stream));
            synchronize(trial.stream);
            trial.free(trial.allocate(2 * kLarge, trial.other), trial.other);
            trial.retry([&] { trial.pool.trim(); });
        });
}

TEST_P(PoolFault, WhileMakingAPool)
{
    auto const before = liveMemory();
    auto const faults = failEachCallInTurn(
        [](InjectedFault& fault)
        {
            DevicePool const pool;
            EXPECT_FALSE(fault.fired()) << fault.function() << " failed, and nothing was thrown";
        });
    EXPECT_GT(faults, 0U);
    EXPECT_EQ(liveMemory(), before);
}

TEST_P(PoolFault, WhileDestroyingAPoolLosesAtMostWhatOneCallWouldHaveReleased)
{
    // What is lost stays lost for later tests. A pool reserves addresses by its device's size, and a usual device would
    // cost most of those that ThreadSanitizer leaves to a program.
    AlteredDevice const small{{.freeBytes = 256 * kMiB}};
    common::setDevice(small.device());
    auto const faults = failEachCallInTurn(
        [](InjectedFault& fault)
        {
            fault.disarm();
            AnyStream const stream{GetParam()};
            auto const before = liveMemory();
            {
                DevicePool pool;
                static_cast<void>(pool.allocate(kSmall, stream));
                pool.free(pool.allocate(kLarge, stream), stream);
                fault.arm();
            }
            fault.disarm();
            auto const after = liveMemory();
            EXPECT_LE(after.pages, before.pages + (fault.fired() ? 1 : 0)) << fault.function();
            EXPECT_LE(after.reservations, before.reservations + (fault.fired() ? 1 : 0)) << fault.function();
            // The driver refuses to free addresses that an unmap has failed to clear.
            EXPECT_LE(takeViolations().size(), after.mappings - before.mappings);
        });
    EXPECT_GT(faults, 0U);
}

TEST_P(PoolFault, APageThatTheDeviceRefusesOnceIsAskedForAgain)
{
    DevicePool pool;
    AnyStream const stream{GetParam()};
    InjectedFault const fault{1, "cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY};
    pool.free(pool.allocate(kLarge, stream), stream);
    EXPECT_TRUE(fault.fired());
    EXPECT_TRUE(trimsToNothing(pool));
}

} // namespace
} // namespace tensorhold::test
