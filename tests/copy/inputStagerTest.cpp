#include "tensorhold/copy/inputStager.h"

#include "copy/region.h"
#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/graph.h"
#include "support/standIn.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/pinned.h"

#include <cstring>
#include <optional>

namespace tensorhold::test
{
namespace
{

class InputStagerTest : public WithCopyStream
{
protected:
    //! Gives each input a byte of its own, which depends on the step.
    void write(InputStager& stager, int step) const
    {
        for (std::size_t index = 0; index < inputs.size(); ++index)
        {
            auto& tensor = stager.onHost(index);
            std::memset(tensor.data(), byteOf(step, index), tensor.getSizeInBytes());
        }
    }

    void expectOnGpu(InputStager& stager, int step) const
    {
        shared->synchronize();
        for (std::size_t index = 0; index < inputs.size(); ++index)
        {
            auto const& tensor = stager.onGpu(index);
            EXPECT_EQ(contentsOf(tensor), Bytes(tensor.getSizeInBytes(), byteOf(step, index))) << "input " << index;
        }
    }

    //! Step 0 is all zeros.
    static std::uint8_t byteOf(int step, std::size_t index)
    {
        return step == 0 ? 0 : static_cast<std::uint8_t>(8 * step + index);
    }

    std::vector<InputStager::Input> const inputs{{dims({3}), DataType::kUINT8}, {dims({4, 33}), DataType::kINT64},
        {dims({1}), DataType::kBOOL}, {dims({2, 3, 50}), DataType::kHALF}, {dims({6}), DataType::kINT4}};
    std::shared_ptr<CudaStream> const shared = std::make_shared<CudaStream>();
};

TEST_F(InputStagerTest, EachInputIsAPairOfAlignedTensorsOfZeros)
{
    {
        InputStager earlier{inputs, shared};
        write(earlier, 1);
        earlier.upload();
    }
    InputStager stager{inputs, shared};
    expectOnGpu(stager, 0);
    for (std::size_t index = 0; index < inputs.size(); ++index)
    {
        auto const& host = stager.onHost(index);
        EXPECT_EQ(contentsOf(host), Bytes(host.getSizeInBytes()));
        EXPECT_NE(host.getMemoryType(), MemoryType::kGPU);
        EXPECT_EQ(stager.onGpu(index).getMemoryType(), MemoryType::kGPU);
        for (auto const* const tensor : {&stager.onHost(index), &stager.onGpu(index)})
        {
            EXPECT_TRUE(ITensor::shapeEquals(tensor->getShape(), inputs[index].shape));
            EXPECT_EQ(tensor->getDataType(), inputs[index].type);
            EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor->data()) % 16, 0U);
        }
    }
    EXPECT_THROW_WITH(stager.onHost(5), std::out_of_range, "5");
    EXPECT_THROW_WITH(stager.onGpu(77), std::out_of_range, "77");
}

TEST_F(InputStagerTest, AddressesNeverChangeAndValuesStayUntilWritten)
{
    InputStager stager{inputs, shared, 2};
    auto const* const host = stager.onHost(1).data();
    auto const* const gpu = stager.onGpu(1).data();
    for (int step = 1; step < 8; ++step)
    {
        write(stager, step);
        expectOnGpu(stager, step - 1);
        stager.upload();
        stager.upload();
        stager.upload();
        expectOnGpu(stager, step);
        EXPECT_EQ(stager.onHost(1).data(), host);
        EXPECT_EQ(stager.onGpu(1).data(), gpu);
    }
}

TEST_F(InputStagerTest, AnUploadIsOneTransfer)
{
    SKIP_UNLESS_STAND_IN("counts calls");
    InputStager stager{inputs, shared};
    auto const transfers = [] { return callCount("cuMemcpyAsync") + callCount("cuLaunchKernel"); };
    auto const before = transfers();
    for (int step = 0; step < 40; ++step)
    {
        stager.upload();
    }
    EXPECT_EQ(transfers(), before + 40);
}

TEST_F(InputStagerTest, EachStepKeepsItsValuesWhileTheStreamIsHeldUpAndOneTooManyWaits)
{
    constexpr int kAhead = 4;
    InputStager stager{inputs, shared, kAhead};
    Region seen{Place::kGPU, 3 * (kAhead + 1)};
    auto const rows = seen.tensor(DataType::kUINT8, dims({kAhead + 1, 3}));
    StreamGate gate{*shared};
    for (int step = 1; step <= kAhead + 1; ++step)
    {
        write(stager, step);
        if (step > kAhead)
        {
            gate.releaseAfter();
        }
        stager.upload();
        EXPECT_EQ(gate.isReleased(), step > kAhead);
        write(stager, 20);
        copy(TensorRef::of(stager.onGpu(0)), rows.select(0, step - 1), *shared);
        seen.expectFill(rows.select(0, step - 1), byteOf(step, 0));
    }
    expectOnGpu(stager, kAhead + 1);
    EXPECT_TRUE(seen.isAsExpected());
}

TEST_F(InputStagerTest, AReshapeChangesNothingAboutAnUpload)
{
    InputStager stager{inputs, shared};
    write(stager, 1);
    stager.onHost(1).reshape(dims({2, 5}));
    stager.onGpu(1).reshape(dims({7}));
    stager.upload();
    stager.onGpu(1).reshape(inputs[1].shape);
    expectOnGpu(stager, 1);
    EXPECT_ANY_THROW(stager.onHost(1).reshape(dims({5, 33})));
    EXPECT_ANY_THROW(stager.onGpu(1).reshape(dims({5, 33})));
}

TEST_F(InputStagerTest, AGraphReadsEachStepButCannotCaptureTheUpload)
{
    InputStager stager{inputs, shared};
    Region seen{Place::kPINNED, 3};
    CapturedGraph graph{*shared};
    EXPECT_THROW_WITH(stager.upload(), Error, "captur");
    EXPECT_THROW_WITH(InputStager(inputs, shared), Error, "captur");
    copy(TensorRef::of(stager.onGpu(0)), seen.bytes(), *shared);
    graph.end();
    for (int step = 1; step < 4; ++step)
    {
        write(stager, step);
        stager.upload();
        graph.launch(*shared);
        finish(*shared);
        seen.expectFill(seen.bytes(), byteOf(step, 0));
        EXPECT_TRUE(seen.isAsExpected());
    }
    graph.reset();
}

TEST_F(InputStagerTest, AMoveKeepsTheTensorsAndDestructionWaitsAndUnpins)
{
    trimPinned();
    auto const pinned = getPinnedStats().bytes;
    {
        InputStager first{inputs, shared};
        auto const* const tensor = &first.onGpu(1);
        write(first, 1);
        std::optional<InputStager> last{std::in_place, inputs, shared};
        *last = InputStager{std::move(first)};
        EXPECT_EQ(&last->onGpu(1), tensor);
        last->upload();
        expectOnGpu(*last, 1);
        StreamGate gate{*shared};
        last->upload();
        gate.releaseAfter();
        last.reset();
        EXPECT_TRUE(gate.isReleased());
    }
    trimPinned();
    EXPECT_EQ(getPinnedStats().bytes, pinned);
}

TEST_F(InputStagerTest, InputsMayBeEmpty)
{
    InputStager none{{}, shared};
    none.upload();
    EXPECT_THROW_WITH(none.onHost(0), std::out_of_range, "0");
    InputStager stager{{{dims({0, 4}), DataType::kFLOAT}, {dims({2}), DataType::kUINT8}}, shared};
    std::memset(stager.onHost(1).data(), 5, 2);
    stager.upload();
    shared->synchronize();
    EXPECT_EQ(stager.onGpu(0).getSize(), 0U);
    EXPECT_EQ(contentsOf(stager.onGpu(1)), Bytes(2, 5));
}

TEST_F(InputStagerTest, UploadsToTheDeviceOfItsStream)
{
    SKIP_UNLESS_DEVICES(2);
    common::setDevice(1);
    *shared = CudaStream{};
    common::setDevice(0);
    InputStager stager{inputs, shared};
    write(stager, 1);
    stager.upload();
    expectOnGpu(stager, 1);
    EXPECT_EQ(TensorRef::of(stager.onGpu(0)).device, 1);
    EXPECT_EQ(common::getDevice(), 0);
}

TEST_F(InputStagerTest, RefusesArgumentsThatCannotWork)
{
    EXPECT_THROW_WITH((InputStager{inputs, nullptr}), Error, "stream");
    EXPECT_THROW_WITH((InputStager{inputs, shared, 0}), Error, "0");
    EXPECT_THROW_WITH((InputStager{inputs, shared, std::size_t{1} << 62}), Error, "");
    EXPECT_THROW_WITH((InputStager{{{dims({2, -3}), DataType::kFLOAT}}, shared}), Error, "-3");
}

TEST_F(InputStagerTest, AFailedDriverCallComesBackAndTheNextUploadWorks)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    auto const faults = failEachCallInTurn(
        [&](InjectedFault& fault)
        {
            InputStager stager{inputs, shared, 2};
            for (int step = 1; step < 5; ++step)
            {
                write(stager, step);
                try
                {
                    stager.upload();
                }
                catch (Error const&)
                {
                    EXPECT_TRUE(fault.fired());
                    stager.upload();
                }
            }
            fault.disarm();
            expectOnGpu(stager, 4);
        });
    EXPECT_GT(faults, 4U);
}

} // namespace
} // namespace tensorhold::test
