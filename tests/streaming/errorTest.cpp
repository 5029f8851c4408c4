// Bad arguments are refused, and a failure of the driver costs no contents and no memory.

#include "streaming/model.h"
#include "support/graph.h"
#include "support/sanitizer.h"
#include "support/standIn.h"

namespace tensorhold::test
{
namespace
{

TEST(StreamerArguments, MustNameAGroupAndATensor)
{
    Model model;
    auto& streamer = model.start();
    EXPECT_THROW_WITH(streamer.acquire(10), Error, "acquire", "no group 10");
    EXPECT_THROW_WITH(streamer.release(10), Error, "release", "no group 10");
    EXPECT_THROW_WITH(streamer.release(1), Error, "group 1 is not held");
    EXPECT_THROW_WITH(streamer.isResident(10), Error, "no group 10");
    EXPECT_THROW_WITH(streamer.prefer(Order{1, 10}), Error, "no group 10");
    EXPECT_THROW_WITH(streamer.getTensor(10, 0), Error, "no group 10");
    EXPECT_THROW_WITH(streamer.getTensor(1, 1), Error, "no tensor 1");
    EXPECT_TRUE(model.hasAllContents());
}

TEST(StreamerArguments, MustDescribeValidTensorsAndAGpuPool)
{
    Model model{2};
    DevicePool host{{.pages = PageKind::kHOST}};
    EXPECT_THROW_WITH(WeightStreamer(model.groups, kGiB, {.pool = &host}), Error, "pool of a GPU");
    EXPECT_THROW_WITH(
        WeightStreamer(model.groups, kGiB, {.pool = &model.pool, .otherBytes = ~std::size_t{0}}), Error, "otherBytes");
    auto& tensor = model.groups[1].tensors[0];
    tensor.shape.d[0] = -1;
    EXPECT_THROW(model.start(), Error);
    tensor = {.type = DataType::kFLOAT, .shape = ITensor::makeShape({1 << 20, 1 << 20})};
    EXPECT_THROW_WITH(model.start(), Error, "group 1 is too large");
    tensor.shape.nbDims = 100;
    EXPECT_THROW(model.start(), Error);
    EXPECT_TRUE(model.leavesNothing());
}

TEST(StreamerArguments, MayListNoGroupsAndNoPool)
{
    WeightStreamer streamer{{}, 0};
    streamer.prefer({});
    EXPECT_EQ(streamer.getStats().gpuBytes, 0);
}

TEST(StreamerArguments, MustNameAStreamOfThePoolsDevice)
{
    SKIP_UNLESS_DEVICES(2);
    Model model;
    common::setDevice(1);
    CudaStream const foreign;
    auto& streamer = model.start();
    EXPECT_THROW_WITH(streamer.acquire(1, foreign), Error, "device 1", "device 0");
    streamer.acquire(1);
    EXPECT_THROW_WITH(streamer.release(1, foreign), Error, "device 1", "device 0");
    EXPECT_THROW_WITH(streamer.release(1), Error, "not held");
    EXPECT_EQ(common::getDevice(), 1);
    common::setDevice(0);
    EXPECT_TRUE(model.hasAllContents());
}

class StreamerFaults : public testing::TestWithParam<CUresult>
{
protected:
    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("it injects faults");
        // Each fault in a destructor would write a line.
        setLogLevel(LogLevel::kOFF);
    }

    void TearDown() override
    {
        setLogLevel(mLogLevel);
    }

    //! `act` meets the faults, and begins without a streamer if there is no `prepare`.
    static void expectNoLoss(
        std::function<void(Model&)> const& prepare, std::function<void(Model&)> const& act, bool mayLeak = false)
    {
        // Only the first group is large enough to be packed.
        Model model{0};
        model.addGroup({Bytes(256 * kKiB, 1)});
        for (int group = 1; group < 6; ++group)
        {
            model.addGroup({noise(1000, model.random)});
        }
        auto const scenario = [&](InjectedFault& fault)
        {
            fault.disarm();
            auto const before = liveObjects();
            if (prepare)
            {
                prepare(model);
            }
            fault.arm();
            try
            {
                act(model);
            }
            catch (Error const&)
            {
                EXPECT_TRUE(fault.fired());
            }
            fault.disarm();
            SCOPED_TRACE(fault.function());
            if (model.streamer)
            {
                EXPECT_TRUE(model.hasAllContents());
                EXPECT_LE(model.streamer->getStats().gpuBytes, model.streamer->getStats().budget);
            }
            model.streamer.reset();
            model.pool.trim();
            trimPinned();
            if (!mayLeak && !fault.hitRelease())
            {
                auto const after = liveObjects();
                EXPECT_EQ(after.pageBytes, before.pageBytes);
                EXPECT_EQ(after.mappings, before.mappings);
                EXPECT_EQ(after.allocationBytes, before.allocationBytes);
                EXPECT_EQ(model.pool.getStats().liveBytes, 0);
            }
            model.pool.validate();
        };
        EXPECT_GT(failEachCallInTurn(scenario, GetParam()), 10);
    }

private:
    LogLevel mLogLevel = getLogLevel();
};

TEST_P(StreamerFaults, InTheConstructorLeakNothing)
{
    expectNoLoss({}, [](Model& model) { model.start(1); });
}

TEST_P(StreamerFaults, InAPassLoseNothing)
{
    expectNoLoss([](Model& model) { model.start(); }, [](Model& model) { model.run({0, 1, 3, 0}, model.stream); });
}

TEST_P(StreamerFaults, InAWriteBackLoseNothing)
{
    expectNoLoss([](Model& model) { model.start(); },
        [](Model& model)
        {
            model.write(0, 2, model.stream);
            model.run({1}, model.stream);
        });
}

TEST_P(StreamerFaults, InACheckOfWritesLoseNothing)
{
    expectNoLoss(
        [](Model& model)
        {
            model.options.checksWrites = true;
            model.start();
        },
        [](Model& model)
        {
            model.run({1}, model.stream);
            model.streamer->acquire(2, model.stream);
            model.change(2, 1, model.stream);
            model.streamer->release(2, model.stream, WeightUse::kUNKNOWN);
            model.run({1}, model.stream);
        });
}

TEST_P(StreamerFaults, InAChangeOfBudgetLoseNothing)
{
    expectNoLoss(
        [](Model& model)
        {
            model.start(1).prefer(Order{0});
            model.write(0, 2, model.stream);
        },
        [](Model& model)
        {
            model.streamer->setBudget(model.findLeastBudget());
            model.streamer->setBudget(kGiB);
        });
}

TEST_P(StreamerFaults, InAMoveToAnotherSlotLoseNothing)
{
    expectNoLoss([](Model& model) { model.start(1); },
        [](Model& model)
        {
            auto const streamed = model.listStreamed();
            model.streamer->acquire(streamed[0], model.stream);
            try
            {
                model.run({streamed[1]}, model.stream);
            }
            catch (Error const&)
            {
                // The group that is held must be whole all the same.
            }
            model.read(streamed[0], model.stream);
            model.streamer->release(streamed[0], model.stream);
        });
}

TEST_P(StreamerFaults, InACaptureLoseNothing)
{
    expectNoLoss([](Model& model) { model.start(); },
        [](Model& model)
        {
            CapturedGraph graph{model.stream};
            try
            {
                model.run({0, 1}, model.stream);
            }
            catch (Error const&)
            {
                // The caller then throws the graph away.
            }
            graph.reset();
            model.forgetReads();
        });
}

TEST_P(StreamerFaults, InTheDestructorWaitForTheWorkAllTheSame)
{
    // Each of its calls serves to give something back, so one that fails may leak.
    expectNoLoss([](Model& model) { model.start(1); },
        [](Model& model)
        {
            model.run({0}, model.stream);
            model.streamer.reset();
            EXPECT_TRUE(model.isIntact());
        },
        true);
}

// The sanitizers are slow, so they get only the error that takes the most paths.
INSTANTIATE_TEST_SUITE_P(Each, StreamerFaults,
    testing::ValuesIn(kIsSanitized ? std::vector{CUDA_ERROR_OUT_OF_MEMORY}
                                   : std::vector{CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY}),
    [](auto const& each) { return each.param == CUDA_ERROR_UNKNOWN ? "Unknown" : "OutOfMemory"; });

} // namespace
} // namespace tensorhold::test
