//! The PyTorch bridge, by the spellings of the compatible headers.

#include "tensorrt_llm/runtime/torch.h"
#include "support/expect.h"
#include "tensorhold/memory/tags.h"
#include "tensorhold/tensor/growableTensor.h"
#include "tensorhold/tensor/sparseTensor.h"
#include "tensorrt_llm/runtime/bufferManager.h"
#include "tensorrt_llm/runtime/torchUtils.h"
#include "tensorrt_llm/runtime/torchView.h"

#include <c10/cuda/CUDAGuard.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace tensorrt_llm::runtime
{
namespace
{

// The compatible headers bring these in.
static_assert(torch::kFloat32 == at::kFloat);
#if __has_include(<cusolverDn.h>)
static_assert(std::is_function_v<decltype(at::cuda::getCurrentDeviceProperties)>);
#endif

using nvinfer1::DataType;
using tensorhold::DevicePool;
using tensorhold::Error;
using Sizes = std::vector<std::int64_t>;

ITensor::Shape const kShape = ITensor::makeShape({2, 3, 4});

ITensor::SharedPtr allocate(MemoryType memory, ITensor::Shape const& shape, DataType type = DataType::kFLOAT)
{
    return BufferManager{}.allocate(memory, shape, type);
}

//! Both ways, for each type that the two sides have.
void expectEveryTypeIsShared(MemoryType memory)
{
    int shared = 0;
    for (auto const& info : tensorhold::kDataTypes)
    {
        SCOPED_TRACE(info.name);
        auto const source = allocate(memory, kShape, info.type);
        if (info.type == DataType::kINT4 || info.bits == 6 || std::string_view{info.name}.ends_with("longdouble"))
        {
            EXPECT_THROW_WITH(Torch::tensor(source), Error, "PyTorch has no type", info.name);
            continue;
        }
        ++shared;
        auto const tensor = Torch::tensor(source);
        EXPECT_EQ(tensor.data_ptr(), source->data());
        EXPECT_EQ(tensor.sizes().vec(), (Sizes{2, 3, info.type == DataType::kFP4 ? 2 : 4}));
        EXPECT_EQ(tensor.nbytes(), source->getSizeInBytes());
        EXPECT_EQ(tensor.device(), TorchUtils::device(source->data()));
        EXPECT_EQ(tensor.device().type(), TorchUtils::deviceType(memory));
        EXPECT_EQ(tensor.is_pinned(), memory == MemoryType::kPINNED);

        auto const view = TorchView::of(tensor);
        EXPECT_EQ(view->data(), source->data());
        EXPECT_TRUE(view->shapeEquals(kShape));
        EXPECT_EQ(view->getDataType(), info.type);
        EXPECT_EQ(view->getDevice(), source->getDevice());
        EXPECT_EQ(view->getMemoryType(), memory == MemoryType::kUVM ? MemoryType::kGPU : memory);
    }
    EXPECT_EQ(shared, 21);
}

void expectResizesInPlace(at::TensorOptions const& options, MemoryType memory)
{
    auto const tensor = at::empty({2, 3}, options);
    auto const view = TorchView::of(tensor);
    auto const* const first = view->data();
    view->resize(6);
    EXPECT_EQ(tensor.sizes().vec(), (Sizes{2, 3}));
    view->resize(2);
    EXPECT_EQ(tensor.sizes().vec(), Sizes{2});
    EXPECT_EQ(view->data(), first);
    EXPECT_EQ(view->getCapacity(), 6U);

    view->reshape(ITensor::makeShape({500, 4}));
    EXPECT_EQ(tensor.sizes().vec(), (Sizes{500, 4}));
    EXPECT_EQ(view->data(), tensor.data_ptr());
    EXPECT_EQ(view->getSize(), 2000U);
    EXPECT_EQ(view->getMemoryType(), memory);

    view->release();
    EXPECT_EQ(tensor.numel(), 0);
    EXPECT_EQ(view->getSize(), 0U);
    EXPECT_EQ(view->getShape().nbDims, 0);
    EXPECT_EQ(view->data(), nullptr);
    EXPECT_EQ(view->getCapacity(), 2000U);
    view->resize(3);
    EXPECT_EQ(view->data(), tensor.data_ptr());
}

//! The export has no first page and outlives its source. Pages still come and go under it.
void expectFollowsASparseTensor(DevicePool& pool)
{
    constexpr std::int64_t kRow = 2 << 20;
    auto const countReserved = [&pool]
    {
        pool.trim();
        return static_cast<std::int64_t>(pool.getStats().reservedBytes);
    };
    auto const before = countReserved();
    auto source = std::make_shared<tensorhold::SparseTensor>(ITensor::makeShape({4, kRow}), DataType::kUINT8, pool);
    auto const all = tensorhold::TensorRef::of(*source);
    auto tensor = Torch::tensor(source);
    source.reset();
    EXPECT_EQ(tensor.sizes().vec(), (Sizes{4, kRow}));
    EXPECT_EQ(tensor.is_cuda(), pool.getDevice() >= 0);

    tensorhold::commit(all.narrow(0, 1, 2));
    EXPECT_EQ(tensor.narrow(0, 1, 2).add_(1).sum().item<std::int64_t>(), 2 * kRow);
    tensorhold::decommit(all.narrow(0, 1, 1));
    EXPECT_EQ(countReserved(), before + kRow);
    tensorhold::commit(all.narrow(0, 1, 1));
    EXPECT_EQ(tensor.narrow(0, 1, 2).sum().item<std::int64_t>(), kRow);
    tensor.reset();
    EXPECT_EQ(countReserved(), before);
}

TEST(TorchUtils, ConvertsShapes)
{
    static_assert(std::is_same_v<TorchUtils::SizeType32, std::int64_t>);
    EXPECT_EQ(TorchUtils::shape(kShape), (Sizes{2, 3, 4}));
    EXPECT_EQ(TorchUtils::makeShape({1LL << 40, 0}), (Sizes{1LL << 40, 0}));
    EXPECT_TRUE(ITensor::shapeEquals(TorchUtils::shape(Sizes{2, 3, 4}), kShape));
    EXPECT_EQ(TorchUtils::shape(Sizes(8, 1)).nbDims, 8);
    EXPECT_THROW_WITH(TorchUtils::shape(Sizes(9, 1)), Error, "9 axes", "8");
    EXPECT_THROW_WITH(TorchUtils::shape(ITensor::Shape{-1, {}}), Error, "rank -1");
    EXPECT_THROW_WITH(TorchUtils::shape(ITensor::Shape{9, {}}), Error, "rank 9");
    EXPECT_THROW_WITH(TorchUtils::makeShape({1, 1, 1, 1, 1, 1, 1, 1, 1}), Error, "9");
}

TEST(TorchUtils, PairsEachTypeWithItsNamesake)
{
    using enum at::ScalarType;
    std::array const theirs{Float, Half, Char, Int, Bool, Byte, Float8_e4m3fn, BFloat16, Long, Undefined,
        Float4_e2m1fn_x2, Float8_e8m0fnu, Double, Short, UInt16, UInt32, UInt64, Float8_e5m2, Float8_e4m3fnuz,
        Float8_e5m2fnuz, Undefined, Undefined, ComplexFloat, ComplexDouble};
    for (std::size_t row = 0; row < theirs.size(); ++row)
    {
        if (theirs[row] != Undefined)
        {
            EXPECT_EQ(TorchUtils::dataType(tensorhold::kDataTypes[row].type), theirs[row]);
        }
    }
    static_assert(TorchUtils::dataType(Bits8) == DataType::kFP8);
    EXPECT_THROW_WITH(TorchUtils::dataType(ComplexHalf), Error, "ComplexHalf");
    EXPECT_THROW_WITH(TorchUtils::dataType(static_cast<DataType>(40)), Error, "40");
}

TEST(TorchUtils, MapsMemoryToDevices)
{
    EXPECT_EQ(TorchUtils::deviceType(MemoryType::kGPU), at::kCUDA);
    EXPECT_EQ(TorchUtils::deviceType(MemoryType::kUVM), at::kCUDA);
    EXPECT_EQ(TorchUtils::deviceType(MemoryType::kPINNED), at::kCPU);
    EXPECT_EQ(TorchUtils::deviceType(MemoryType::kPINNEDPOOL), at::kCPU);
    EXPECT_EQ(TorchUtils::device(nullptr), at::Device{at::kCPU});
    EXPECT_TRUE(at::detail::getCUDAHooks().hasCUDART()) << "the CUDA operators were not linked";
}

TEST(Torch, SharesEveryType)
{
    expectEveryTypeIsShared(MemoryType::kCPU);
}

TEST(Torch, KeepsItsSourceAliveAsLongAsAnyViewOfTheResult)
{
    auto source = allocate(MemoryType::kCPU, kShape);
    std::weak_ptr const watch{source};
    auto row = Torch::tensor(ITensor::slice(source, 1, 1)).select(1, 2);
    row.fill_(7);
    EXPECT_EQ(bufferCast<float>(*source)[23], 7);
    source.reset();
    EXPECT_FALSE(watch.expired());
    EXPECT_EQ(row.sum().item<float>(), 28);
    row.reset();
    EXPECT_TRUE(watch.expired());
}

TEST(Torch, KeepsThePagesOfAGrowableTensorThatShrinks)
{
    auto const shape = ITensor::makeShape({8, 1 << 20});
    auto const source
        = std::make_shared<tensorhold::GrowableTensor>(shape, shape, nvinfer1::DataType::kUINT8, MemoryType::kCPU);
    auto const last = Torch::tensor(ITensor::slice(source, 7, 1)).fill_(1);
    source->resize(1);
    EXPECT_EQ(last.sum().item<std::int64_t>(), 1 << 20);
}

TEST(Torch, FollowsTheCommitsOfASparseTensor)
{
    DevicePool pool{{.pages = tensorhold::PageKind::kHOST}};
    expectFollowsASparseTensor(pool);
}

TEST(Torch, GivesABufferOneAxisAndCannotGrow)
{
    auto const tensor = Torch::buffer(allocate(MemoryType::kCPU, kShape));
    EXPECT_EQ(tensor.sizes().vec(), Sizes{24});
    EXPECT_THROW(tensor.resize_({25}), c10::Error);
}

TEST(Torch, ExportsEmptyTensors)
{
    EXPECT_EQ(Torch::tensor(allocate(MemoryType::kCPU, {})).sizes().vec(), Sizes{0});
    EXPECT_EQ(Torch::tensor(allocate(MemoryType::kCPU, {2, {3, 0}})).sizes().vec(), (Sizes{3, 0}));
    EXPECT_EQ(Torch::buffer(BufferManager::cpu(0)).sizes().vec(), Sizes{0});
}

TEST(Torch, RefusesBadInputAndKeepsNoReference)
{
    EXPECT_THROW_WITH(Torch::tensor(nullptr), Error, "Torch::tensor", "null");
    EXPECT_THROW_WITH(Torch::buffer(nullptr), Error, "Torch::buffer", "null");
    auto const odd = allocate(MemoryType::kCPU, {2, {2, 3}}, DataType::kFP4);
    EXPECT_THROW_WITH(Torch::tensor(odd), Error, "(2, 3)", "odd");
    EXPECT_EQ(odd.use_count(), 1);
    at::cuda::CUDAStream const stream{at::Stream{at::Stream::DEFAULT, {at::kCUDA, 0}}};
    EXPECT_THROW_WITH(Torch::recordStream(at::empty({1}), stream), Error, "CUDA tensor", "CPU");
    EXPECT_THROW_WITH(Torch::recordStream({}, stream), Error, "Undefined");
}

TEST(TorchView, KeepsTheTensorAliveAndHonoursItsOffset)
{
    ITensor::SharedPtr const view = TorchView::of(at::arange(12, at::kInt).view({4, 3}).slice(0, 1));
    EXPECT_TRUE(view->shapeEquals({3, 3}));
    auto const row = ITensor::slice(view, 2, 1);
    EXPECT_EQ(*bufferCast<std::int32_t>(*row), 9);
    view->reshape(ITensor::makeShape({1000, 3}));
    EXPECT_EQ(row->data(), view->data(6));
}

TEST(TorchView, GivesAScalarOneAxis)
{
    auto const scalar = at::arange(4).sum();
    auto const view = TorchView::of(scalar);
    EXPECT_TRUE(view->shapeEquals({1}));
    EXPECT_EQ(*bufferCast<std::int64_t>(std::as_const(*view)), 6);
    EXPECT_EQ(scalar.dim(), 0);
    EXPECT_EQ(TorchView::of(at::empty({0, 2}))->data(), nullptr);
}

TEST(TorchView, ResizesTheCallersTensor)
{
    expectResizesInPlace(at::kFloat, MemoryType::kCPU);
    auto const pairs = at::empty({2}, at::kFloat4_e2m1fn_x2);
    auto const view = TorchView::of(pairs);
    view->reshape(kShape);
    EXPECT_EQ(pairs.sizes().vec(), (Sizes{2, 3, 2}));
    EXPECT_THROW_WITH(view->resize(5), Error, "(5)", "odd");
}

TEST(TorchView, CannotGrowBorrowedStorage)
{
    auto const tensor = Torch::tensor(allocate(MemoryType::kCPU, kShape));
    auto const view = TorchView::of(tensor);
    EXPECT_THROW_WITH(view->resize(25), Error, "25", "capacity of 24");
    EXPECT_EQ(tensor.sizes().vec(), (Sizes{2, 3, 4}));
    view->release();
    view->resize(24);
    EXPECT_EQ(view->data(), tensor.data_ptr());
}

TEST(TorchView, FollowsItsTensorToNewMemory)
{
    auto const tensor = at::empty({2, 3});
    ITensor::SharedPtr const view = TorchView::of(tensor);
    auto const row = ITensor::slice(view, 1, 1);
    tensor.resize_({1 << 20});
    EXPECT_EQ(row->data(), tensor.data_ptr<float>() + 3);
}

TEST(TorchView, RefusesMemoryThatPyTorchHasTakenAway)
{
    for (auto const& other : {at::empty({5}), at::empty({6}, at::kByte), at::empty({12}).slice(0, 0, 12, 2)})
    {
        auto const tensor = at::empty({2, 3});
        ITensor::SharedPtr const view = TorchView::of(tensor);
        auto const row = ITensor::slice(view, 1, 1);
        tensor.set_data(other);
        EXPECT_THROW_WITH(view->data(), Error, "changed through PyTorch", "6 contiguous elements");
        EXPECT_THROW_WITH(row->data(), Error, "changed through PyTorch");
    }
}

TEST(TorchView, LosesTheCapacityThatPyTorchHasTakenAway)
{
    auto const tensor = at::empty({4, 3});
    ITensor::SharedPtr const view = TorchView::of(tensor);
    auto const lastRow = ITensor::slice(view, 3, 1);
    view->resize(3);
    tensor.set_(at::empty({3}));
    EXPECT_EQ(view->getCapacity(), 3U);
    EXPECT_THROW_WITH(lastRow->data(), Error, "capacity of 3");
    view->resize(12);
    EXPECT_EQ(lastRow->data(), tensor.data_ptr<float>() + 9);
}

TEST(TorchView, IsUnchangedByAFailedReshape)
{
    auto const tensor = at::empty({2, 3});
    auto const view = TorchView::of(tensor);
    EXPECT_THROW_WITH(view->reshape({2, {-2, -3}}), Error, "TorchView::reshape", "(-2, -3)");
    EXPECT_THROW_WITH(view->resize(1ULL << 62), Error, "TorchView::reshape", "4611686018427387904");
    EXPECT_THROW(view->resize(1ULL << 58), std::bad_alloc);
    tensor.requires_grad_();
    EXPECT_THROW_WITH(view->resize(7), Error, "[2, 3]", "[7]", "grad");
    EXPECT_EQ(tensor.sizes().vec(), (Sizes{2, 3}));
    EXPECT_TRUE(view->shapeEquals({2, 3}));
    EXPECT_EQ(view->getCapacity(), 6U);
}

TEST(TorchView, RefusesWhatItCannotShare)
{
    EXPECT_THROW_WITH(TorchView::of({}), Error, "undefined");
    EXPECT_THROW_WITH(TorchView::of(at::empty({2, 3}).t()), Error, "[3, 2]", "[1, 3]", "not contiguous");
    EXPECT_THROW_WITH(TorchView::of(at::empty({1}).expand({4})), Error, "not contiguous");
    EXPECT_THROW_WITH(TorchView::of(at::empty({2}, at::kMeta)), Error, "meta");
    EXPECT_THROW_WITH(TorchView::of(at::arange(2).to_sparse()), Error, "Sparse");
    EXPECT_THROW_WITH(TorchView::of(at::empty({2}, at::kComplexFloat).conj()), Error, "resolve_conj");
    EXPECT_THROW_WITH(TorchView::of(at::empty({2}, at::kBits16)), Error, "Bits16");
    EXPECT_THROW_WITH(TorchView::of(at::empty(Sizes(9, 1))), Error, "9 axes");
    auto const freed = at::empty({4});
    freed.storage().set_nbytes(0);
    EXPECT_THROW_WITH(TorchView::of(freed), Error, "byte 16", "has 0");
}

class TorchOnGpu : public testing::Test
{
protected:
    void SetUp() override
    {
        if (at::cuda::device_count() == 0)
        {
            GTEST_SKIP() << "needs a real GPU: the CUDA runtime cannot run on the stand-in driver";
        }
    }

    //! Holds up the later work of `stream` until `isOpen` is set, or for five seconds.
    static void closeGate(cudaStream_t stream)
    {
        isOpen = false;
        auto const gate = [](void* /*unused*/)
        {
            for (int waited = 0; !isOpen && waited < 5000; ++waited)
            {
                std::this_thread::sleep_for(std::chrono::milliseconds{1});
            }
        };
        ASSERT_EQ(cudaLaunchHostFunc(stream, gate, nullptr), cudaSuccess);
    }

    static inline std::atomic<bool> isOpen;

    //! Drops a tensor while PyTorch's fill of it is held up on `stream`. The next block must not be hit by that fill.
    static void expectBlockOutlastsWork(at::cuda::CUDAStream stream, bool isCurrentAtExport)
    {
        constexpr std::size_t kCount = 1 << 20;
        BufferManager const manager{std::make_shared<CudaStream>()};
        at::cuda::CUDAStreamGuard guard{isCurrentAtExport ? stream : at::cuda::getDefaultCUDAStream()};
        auto tensor = Torch::buffer(manager.gpu(kCount, DataType::kINT32));
        auto const* const address = tensor.data_ptr();
        if (!isCurrentAtExport)
        {
            guard.reset_stream(stream);
            Torch::recordStream(tensor, stream);
        }
        tensor.fill_(1); // Loading the kernel would wait for the gate.
        stream.synchronize();

        closeGate(stream);
        tensor.fill_(2);
        tensor.reset();
        IBuffer::SharedPtr const next = manager.gpu(kCount, DataType::kINT32);
        EXPECT_NE(next->data(), address);
        manager.setZero(*next);
        isOpen = true;
        stream.synchronize();
        manager.getStream().synchronize();
        EXPECT_EQ(Torch::buffer(next).sum().item<std::int64_t>(), 0);
    }
};

// Pinned memory is first, to show that it is recognised before PyTorch has used a GPU.
TEST_F(TorchOnGpu, SharesEveryTypeInEveryMemory)
{
    for (auto const memory : {MemoryType::kPINNED, MemoryType::kGPU, MemoryType::kUVM})
    {
        SCOPED_TRACE(tensorhold::getMemoryTypeName(memory));
        expectEveryTypeIsShared(memory);
    }
    EXPECT_TRUE(Torch::tensor(BufferManager::pinnedPool(kShape)).is_pinned());
}

TEST_F(TorchOnGpu, KeepsAnEmptyTensorOnItsDevice)
{
    auto const tensor = Torch::tensor(allocate(MemoryType::kGPU, {}));
    EXPECT_EQ(tensor.device(), at::Device(at::kCUDA, 0));
    EXPECT_EQ(TorchView::of(tensor)->getMemoryType(), MemoryType::kGPU);
}

TEST_F(TorchOnGpu, ResizesTheCallersTensor)
{
    expectResizesInPlace(at::kCUDA, MemoryType::kGPU);
    expectResizesInPlace(at::TensorOptions{}.pinned_memory(true), MemoryType::kPINNED);
    auto const tensor = at::empty({2}, at::kCUDA);
    EXPECT_THROW(TorchView::of(tensor)->resize(1ULL << 40), tensorhold::OutOfMemory);
    EXPECT_EQ(tensor.sizes().vec(), Sizes{2});
}

TEST_F(TorchOnGpu, RunsPyTorchOnOurStream)
{
    BufferManager const manager{std::make_shared<CudaStream>()};
    at::cuda::CUDAStreamGuard const restore{at::cuda::getDefaultCUDAStream()};
    Torch::setCurrentStream(manager.getStream());
    EXPECT_EQ(at::cuda::getCurrentCUDAStream().stream(), manager.getStream().get());
    auto const tensor = Torch::buffer(manager.copyFrom(std::vector<float>{1, 2, 3}, MemoryType::kGPU));
    auto const result = manager.copyFrom(*TorchView::of(tensor.mul_(2)), MemoryType::kCPU);
    manager.getStream().synchronize();
    EXPECT_EQ(bufferCast<float>(*result)[2], 6);

    EXPECT_EQ(TorchUtils::stream(CudaStream{nullptr}), at::cuda::getDefaultCUDAStream());
    EXPECT_EQ(TorchUtils::stream(CudaStream{cudaStreamLegacy}), at::cuda::getDefaultCUDAStream());
}

TEST_F(TorchOnGpu, KeepsABlockFromReuseWhilePyTorchWorksOnIt)
{
    expectBlockOutlastsWork(at::cuda::getDefaultCUDAStream(), true);
    expectBlockOutlastsWork(at::cuda::getStreamFromPool(), true);
    expectBlockOutlastsWork(at::cuda::getStreamFromPool(), false);
}

TEST_F(TorchOnGpu, KeepsABlockFromReuseAfterPyTorchsOwnRecordStream)
{
    auto const stream = at::cuda::getStreamFromPool();
    BufferManager const manager{std::make_shared<CudaStream>(nullptr)};
    auto const result = at::empty({1024}, at::kCUDA);
    auto tensor = Torch::buffer(manager.gpu(1024, DataType::kFLOAT));
    auto const* const address = tensor.data_ptr();
    {
        at::cuda::CUDAStreamGuard const guard{stream};
        closeGate(stream);
        result.copy_(tensor);
        tensor.record_stream(stream);
    }
    tensor.reset();
    EXPECT_NE(manager.gpu(1024, DataType::kFLOAT)->data(), address);
    isOpen = true;
    stream.synchronize();
}

TEST_F(TorchOnGpu, KeepsPinnedMemoryFromReuseWhilePyTorchUploadsIt)
{
    auto const result = at::empty({1024}, at::kCUDA);
    auto tensor = Torch::buffer(BufferManager::pinnedPool(1024, DataType::kFLOAT)).fill_(1);
    closeGate(at::cuda::getCurrentCUDAStream());
    result.copy_(tensor, true);
    tensor.reset();
    auto const next = Torch::buffer(BufferManager::pinnedPool(1024, DataType::kFLOAT)).fill_(2);
    isOpen = true;
    EXPECT_EQ(result.cpu().sum().item<float>(), 1024);
}

TEST_F(TorchOnGpu, AViewNoticesThatItsMemoryIsNoLongerPinned)
{
    auto const tensor = Torch::tensor(allocate(MemoryType::kPINNED, kShape));
    auto const view = TorchView::of(tensor);
    EXPECT_EQ(view->getMemoryType(), MemoryType::kPINNED);
    tensor.set_(at::empty({24}));
    EXPECT_EQ(view->getMemoryType(), MemoryType::kCPU);
}

TEST_F(TorchOnGpu, AnExportSleepsAndWakesWithItsSource)
{
    auto const tensor = []
    {
        tensorhold::TagScope const scope{"exported", {.isSleepable = true}};
        return Torch::tensor(allocate(MemoryType::kGPU, kShape)).fill_(1);
    }();
    tensorhold::sleepTag("exported");
    tensorhold::wakeTag("exported");
    EXPECT_EQ(tensor.sum().item<float>(), 24);
}

TEST_F(TorchOnGpu, FollowsTheCommitsOfASparseTensor)
{
    expectFollowsASparseTensor(DevicePool::forDevice(0));
}

TEST_F(TorchOnGpu, KeepsABlockThatItsSourceReleases)
{
    auto& pool = DevicePool::forDevice(0);
    auto const source = allocate(MemoryType::kGPU, kShape);
    auto tensor = Torch::tensor(source).fill_(1);
    source->release();
    pool.trim();
    EXPECT_GT(pool.getStats().heldBytes, 0U);
    EXPECT_EQ(tensor.sum().item<float>(), 24);
    tensor.reset();
    pool.trim();
    EXPECT_EQ(pool.getStats().heldBytes, 0U);
}

} // namespace
} // namespace tensorrt_llm::runtime
