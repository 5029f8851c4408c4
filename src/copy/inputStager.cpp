#include "tensorhold/copy/inputStager.h"

#include "copy/gpu/gpuCopy.h"
#include "copy/staging/uncountedPinned.h"
#include "core/fail.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/tensor/genericBuffer.h"

#include <cstring>
#include <deque>
#include <limits>
#include <stdexcept>

namespace tensorhold
{
namespace
{

constexpr std::size_t kAlignment = 256;

//! Where each input begins, and then their end.
std::vector<std::size_t> layOut(std::vector<InputStager::Input> const& inputs)
{
    constexpr std::size_t kMostBytes = std::size_t{1} << 40;
    std::vector<std::size_t> offsets{0};
    for (auto const& input : inputs)
    {
        auto const elements = ITensor::volumeNonNegative(input.shape);
        auto const bytes = (std::min(elements, 2 * kMostBytes) * common::getDTypeSizeInBits(input.type) + 7) / 8;
        offsets.push_back(offsets.back() + (bytes + kAlignment - 1) / kAlignment * kAlignment);
        if (offsets.back() > kMostBytes)
        {
            fail("InputStager: input {}, of shape {}, takes the inputs above {} bytes", offsets.size() - 2,
                ITensor::toString(input.shape), kMostBytes);
        }
    }
    return offsets;
}

} // namespace

class InputStager::Impl
{
public:
    Impl(std::vector<Input> const& inputs, std::vector<std::size_t> const& offsets, std::shared_ptr<CudaStream> stream,
        std::size_t stepsAhead)
        : mStream{std::move(stream)}
        , mStepsAhead{stepsAhead}
        , mHost{offsets.back(), DataType::kUINT8}
        , mGpu{offsets.back(), DataType::kUINT8, CudaAllocatorAsync{mStream}}
    {
        for (std::size_t index = 0; index < inputs.size(); ++index)
        {
            auto const wrap = [&](IBuffer& whole)
            {
                return ITensor::wrap(
                    static_cast<std::byte*>(whole.data()) + offsets[index], inputs[index].type, inputs[index].shape);
            };
            onHost.push_back(wrap(mHost));
            onGpu.push_back(wrap(mGpu));
        }
        if (auto const bytes = mHost.getSize(); bytes != 0)
        {
            // Pinned now, since pinning may wait for the GPU.
            mSnapshots.reset(UncountedPinned::acquire(bytes * stepsAhead));
            std::memset(mHost.data(), 0, bytes);
            fill(TensorRef::of(mGpu), 0, *mStream);
        }
    }

    Impl(Impl const&) = delete;
    Impl& operator=(Impl const&) = delete;

    ~Impl()
    {
        if (!mInFlight.empty())
        {
            cleanUp([this] { mInFlight.back()->synchronize(); });
        }
    }

    void upload()
    {
        StreamScope const scope{*mStream};
        if (scope.isCapturing())
        {
            fail("InputStager::upload: the stream is capturing, and a graph would repeat this step's values; upload "
                 "before each launch instead");
        }
        std::array<void const*, 1> const addresses{mGpu.data()};
        AwakeScope const awake{"InputStager::upload", addresses};
        auto const bytes = mHost.getSize();
        if (bytes == 0)
        {
            return;
        }
        if (mInFlight.size() == mStepsAhead)
        {
            mInFlight.front()->synchronize();
            mInFlight.pop_front();
        }
        auto* const snapshot = static_cast<std::byte*>(mSnapshots.get()) + mStep % mStepsAhead * bytes;
        std::memcpy(snapshot, mHost.data(), bytes);
        scope.queueUsing(
            [&]
            {
                auto fence = Fence::afterStream(scope.get(), scope.getDevice());
                if (!fence)
                {
                    fail("InputStager::upload: another thread began a capture on the stream");
                }
                mInFlight.push_back(std::move(fence));
                ++mStep;
            },
            [&] { queueBytes(snapshot, mGpu.data(), bytes, scope); });
    }

    std::vector<ITensor::UniquePtr> onHost;
    std::vector<ITensor::UniquePtr> onGpu;

private:
    std::shared_ptr<CudaStream> mStream;
    std::size_t mStepsAhead;
    HostBuffer mHost;
    DeviceBuffer mGpu;
    //! What the host tensors held at each of the latest uploads, in turn.
    std::unique_ptr<void, void (*)(void*)> mSnapshots{nullptr, UncountedPinned::release};
    std::deque<std::shared_ptr<Fence>> mInFlight;
    std::size_t mStep{};
};

InputStager::InputStager(std::vector<Input> const& inputs, std::shared_ptr<CudaStream> stream, std::size_t stepsAhead)
{
    constexpr std::size_t kMostStepsAhead = 1024;
    if (!stream)
    {
        fail("InputStager: the stream is null");
    }
    if (StreamScope{*stream}.isCapturing())
    {
        fail("InputStager: the stream is capturing, and the graph would zero the inputs; make the stager first");
    }
    if (stepsAhead == 0 || stepsAhead > kMostStepsAhead)
    {
        fail("InputStager: stepsAhead is {}, and must be 1 to {}", stepsAhead, kMostStepsAhead);
    }
    mImpl = std::make_unique<Impl>(inputs, layOut(inputs), std::move(stream), stepsAhead);
}

InputStager::InputStager(InputStager&& other) noexcept = default;
InputStager& InputStager::operator=(InputStager&& other) noexcept = default;
InputStager::~InputStager() = default;

InputStager::Impl& InputStager::getImpl(char const* operation, std::optional<std::size_t> index)
{
    if (!mImpl)
    {
        fail("InputStager::{}: this stager was moved from", operation);
    }
    if (index && *index >= mImpl->onHost.size())
    {
        fail<std::out_of_range>(
            "InputStager::{}: there is no input {}; there are {}", operation, *index, mImpl->onHost.size());
    }
    return *mImpl;
}

ITensor& InputStager::onHost(std::size_t index)
{
    return *getImpl("onHost", index).onHost[index];
}

ITensor& InputStager::onGpu(std::size_t index)
{
    return *getImpl("onGpu", index).onGpu[index];
}

void InputStager::upload()
{
    getImpl("upload", std::nullopt).upload();
}

} // namespace tensorhold
