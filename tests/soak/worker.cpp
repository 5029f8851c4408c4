#include "soak/worker.h"

#include "soak/guardedCapture.h"
#include "soak/streamedWeights.h"
#include "tags/fixtures.h"
#include "tensorhold/interop/handover.h"

#include <numeric>
#include <stdexcept>
#include <thread>

namespace tensorhold::test
{
namespace
{

constexpr std::int64_t kCacheRowBytes = 256 * 1024;
constexpr std::int64_t kMostCacheRows = 48;
constexpr std::size_t kMostBlocks = 6;
constexpr Shape kStoredShape{2, {512, 1024}};

TensorRef bytesOf(Span span)
{
    return TensorRef::of(span.data, DataType::kUINT8, bytesShape(span.bytes));
}

bool isRefusalForCapture(Error const& error)
{
    return std::string_view{error.what()}.find("a graph is being captured") != std::string_view::npos;
}

void demand(bool condition, char const* what)
{
    if (!condition)
    {
        throw std::runtime_error{std::string{"wrong contents: "} + what};
    }
}

} // namespace

std::array<Worker::Step, 9> const Worker::kSteps{{{"allocate", &Worker::allocateOnNewStream, 8},
    {"copy", &Worker::copyAround, 2}, {"capture", &Worker::captureAndReplay, 1}, {"resize", &Worker::resizeCache, 3},
    {"sleep", &Worker::sleepOrWake, 2}, {"swap", &Worker::swapModels, 1}, {"share", &Worker::share, 1},
    {"load", &Worker::load, 1}, {"stream", &Worker::stream, 1}}};

bool Worker::Step::isLeftOut() const
{
    char const* const names = std::getenv("TENSORHOLD_SOAK_WITHOUT");
    return names != nullptr && std::string_view{names}.find(name) != std::string_view::npos;
}

void Worker::writeCheckpoint(std::string const& path)
{
    std::vector<std::int32_t> values(ITensor::volume(kStoredShape));
    std::iota(values.begin(), values.end(), 0);
    std::array const tensors{NamedTensor{"weight", TensorRef::of(values.data(), DataType::kINT32, kStoredShape)}};
    saveSafetensors(tensors, path);
}

Worker::Worker(int index, unsigned seed, std::string checkpoint)
    : mRandom{seed}
    , mTag{"soak " + std::to_string(index)}
    , mCheckpoint{std::move(checkpoint)}
    , mModels{mTag, seed}
{
}

void Worker::runStep()
{
    auto const* step = &kSteps[below(kSteps.size())];
    while (below(8) >= step->weight || step->isLeftOut())
    {
        step = &kSteps[below(kSteps.size())];
    }
    try
    {
        (this->*step->run)();
        ++mCounts[step->name];
    }
    catch (OutOfMemory const&)
    {
        ++mCounts["out of memory"];
        dropOldestBlock();
    }
    catch (Error const& error)
    {
        if (!isRefusalForCapture(error))
        {
            throw Error{std::string{"in the step \""} + step->name + "\": " + error.what()};
        }
        ++mCounts["refused for a capture"];
    }
}

Worker::Counts Worker::finish()
{
    while (!mBlocks.empty())
    {
        dropOldestBlock();
    }
    while (!tryWake())
    {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    checkCache();
    mCache.reset();
    return mCounts;
}

std::size_t Worker::below(std::size_t bound)
{
    return mRandom() % bound;
}

std::uint8_t Worker::nextByte()
{
    return static_cast<std::uint8_t>(1 + below(255));
}

std::size_t Worker::nextSize()
{
    return 1 + below(below(2) == 0 ? kSmall : 2 * kLarge);
}

ITensor::SharedPtr Worker::allocateFilled(std::size_t bytes, std::uint8_t byte)
{
    ITensor::SharedPtr tensor = mManager.gpu(bytesShape(bytes), DataType::kUINT8);
    mManager.setMem(*tensor, byte);
    return tensor;
}

void Worker::expect(Span span, std::uint8_t byte, char const* what)
{
    mStream.synchronize();
    demand(holds(span, byte), what);
}

void Worker::dropOldestBlock()
{
    if (!mBlocks.empty())
    {
        auto const block = mBlocks.front();
        mBlocks.pop_front();
        expect(block.span, block.byte, "a block");
        // Its last use is still queued at the free, and would spoil whoever got it too early.
        fill(block.span, 0, mStream);
        mPool.free(block.span.data, mStream);
    }
}

void Worker::checkCache()
{
    for (std::size_t row = 0; row < mCacheRows.size(); ++row)
    {
        expect({spanOf(*mCache).at(row * kCacheRowBytes), kCacheRowBytes}, mCacheRows[row], "a row of the cache");
    }
}

bool Worker::tryWake()
{
    try
    {
        if (mIsAsleep)
        {
            sleepOrWake();
        }
        mModels.unload(mStream, mCounts);
        return true;
    }
    catch (Error const& error)
    {
        if (dynamic_cast<OutOfMemory const*>(&error) == nullptr && !isRefusalForCapture(error))
        {
            throw;
        }
    }
    return false;
}

void Worker::allocateOnNewStream()
{
    if (mBlocks.size() >= kMostBlocks)
    {
        dropOldestBlock();
    }
    // It dies with its work in flight. Half of the time the pool sees only its handle.
    CudaStream const brief;
    auto const stream = below(2) == 0 ? StreamRef{brief} : StreamRef{brief.get()};
    auto const scratch = take(mPool, nextSize(), stream);
    fill(scratch, 0, stream);
    mPool.free(scratch.data, stream);
    auto const& block = mBlocks.emplace_back(Block{take(mPool, nextSize(), stream), nextByte()});
    fill(block.span, block.byte, stream);
    orderStreams(stream, mStream);
}

void Worker::copyAround()
{
    auto const shape = ITensor::makeShape({1 + static_cast<std::int64_t>(below(below(8) == 0 ? 2048 : 32)), 256});
    std::vector<std::int32_t> values(ITensor::volume(shape));
    std::iota(values.begin(), values.end(), nextByte());
    auto const narrow = mManager.gpu(shape, DataType::kINT32);
    auto const wide = mManager.gpu(ITensor::makeShape({shape.d[1], shape.d[0]}), DataType::kINT64);
    auto const back = BufferManager::pinnedPool(shape, DataType::kINT32);
    auto const transposed = TensorRef::of(*wide).permute({1, 0});
    mManager.copy(values.data(), *narrow);
    copy(TensorRef::of(*narrow), transposed, mStream, Conversion::kALLOWED);
    copy(transposed, TensorRef::of(*back), mStream, Conversion::kALLOWED);
    mStream.synchronize();
    demand(std::ranges::equal(BufferRange<std::int32_t>{*back}, values), "a copy");
}

void Worker::captureAndReplay()
{
    auto const input = allocateFilled(nextSize(), 0);
    auto const output = allocateFilled(input->getSize(), 0);
    mStream.synchronize();
    auto const graph = captureGuarded(mStream,
        [&]
        {
            auto const scratch = mManager.gpu(input->getShape(), DataType::kUINT8);
            mManager.copy(*input, *scratch);
            mManager.copy(*scratch, *output);
        });
    for (int replay = 0; replay < 3; ++replay)
    {
        auto const byte = nextByte();
        mManager.setMem(*input, byte);
        graph->launch(mStream);
        expect(spanOf(*output), byte, "a graph's output");
    }
    graph->launch(mStream);
}

void Worker::resizeCache()
{
    if (mIsAsleep)
    {
        return sleepOrWake();
    }
    auto const shapeFor = [](std::int64_t rows) { return ITensor::makeShape({rows, kCacheRowBytes}); };
    if (!mCache || below(16) == 0)
    {
        checkCache();
        mCacheRows.clear();
        TagScope const scope{mTag, kSleepable};
        mCache = std::make_unique<GrowableTensor>(shapeFor(0), shapeFor(kMostCacheRows), DataType::kUINT8);
    }
    auto const rows = below(kMostCacheRows + 1);
    mCache->reshape(shapeFor(static_cast<std::int64_t>(rows)));
    while (mCacheRows.size() < rows)
    {
        Span const row{spanOf(*mCache).at(mCacheRows.size() * kCacheRowBytes), kCacheRowBytes};
        tensorhold::fill(bytesOf(row), mCacheRows.emplace_back(nextByte()), mStream);
    }
    mCacheRows.resize(rows);
}

void Worker::sleepOrWake()
{
    if (!mCache)
    {
        return resizeCache();
    }
    if (mIsAsleep)
    {
        wakeTag(mTag);
    }
    else
    {
        sleepTag(mTag);
    }
    mIsAsleep = !mIsAsleep;
    if (!mIsAsleep && !mCacheRows.empty())
    {
        checkCache();
        ++mCounts[kWokeWithContents];
    }
}

void Worker::swapModels()
{
    mModels.takeTurn(mStream, mCounts);
}

void Worker::share()
{
    auto const byte = nextByte();
    auto tensor = allocateFilled(nextSize(), byte);
    auto const imported = openShared(shareTensor(tensor, {.exposeNeighbours = true, .stream = mStream}));
    tensor.reset();
    expect({imported.ref.data, imported.ref.getSize()}, byte, "a shared tensor");
}

void Worker::load()
{
    Checkpoint const checkpoint{mCheckpoint};
    auto const shard = static_cast<int>(below(4));
    std::array const requests{LoadRequest{checkpoint.getShard("weight", 1, shard, 4)}};
    auto const loaded = mManager.copyFrom(*checkpoint.load(requests, mManager, MemoryType::kGPU)[0], MemoryType::kCPU);
    mStream.synchronize();
    auto const columns = kStoredShape.d[1] / 4;
    std::int64_t index = 0;
    for (auto const value : BufferRange<std::int32_t>{*loaded})
    {
        demand(value == index / columns * kStoredShape.d[1] + shard * columns + index % columns, "a loaded shard");
        ++index;
    }
}

void Worker::stream()
{
    streamWeights(mRandom, mStream, mCounts);
}

} // namespace tensorhold::test
