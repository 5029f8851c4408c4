// Which pages a view of a sparse tensor commits and decommits, and what refuses to touch the others.

#include "io/scratchFolder.h"
#include "tags/sparseFixtures.h"

#include <filesystem>
#include <map>
#include <random>
#include <sstream>

namespace tensorhold::test
{
namespace
{

constexpr auto kPageElements = static_cast<std::int64_t>(kPage);

TensorRef stepped(TensorRef view, int axis, std::int64_t step)
{
    view.shape.d[axis] = (view.shape.d[axis] + step - 1) / step;
    view.strides.d[axis] *= step;
    return view;
}

class SparseView : public testing::Test
{
protected:
    //! Untouched host pages cost nothing.
    DevicePool mPool{{.pages = PageKind::kHOST}};
};

TEST_F(SparseView, ATensorHasItsShapeAndItsViewsFromTheStart)
{
    auto const tensor
        = std::make_shared<SparseTensor>(ITensor::makeShape({2, 8, 1 << 18}), DataType::kINT32, MemoryType::kCPU);
    auto const& memory = tensor->getMemory();
    auto const before = MemoryCounters::getInstance().getCpu();
    EXPECT_EQ(tensor->getSize(), 1 << 22);
    EXPECT_EQ(memory.getCommittedBytes(), 0);
    auto const values = ITensor::slice(tensor, 1, 1);
    commit(*values);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu() - before, 8 * kMiB);
    auto* const data = bufferCast<std::int32_t>(*values);
    EXPECT_EQ(std::count(data, data + values->getSize(), 0), values->getSize());
    data[0] = 7;
    commit(*tensor);
    decommit(*ITensor::slice(tensor, 0, 1));
    EXPECT_EQ(data[0], 7);
    EXPECT_EQ(memory.getCommittedBytes(), 8 * kMiB);

    tensor->reshape(ITensor::makeShape({3, 5}));
    EXPECT_THROW_WITH(tensor->resize((1 << 22) + 1), Error, "4194305", "4194304");
    EXPECT_EQ(memory.getCommittedBytes(), 8 * kMiB);
    tensor->release();
    EXPECT_EQ(tensor->data(), nullptr);
    EXPECT_EQ(MemoryCounters::getInstance().getCpu(), before);
    tensor->resize(1 << 22);
    EXPECT_EQ(values->data(), data);
}

TEST_F(SparseView, RandomOnesAgreeWithCountingTheirElements)
{
    std::mt19937 random{1};
    auto const below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); };
    constexpr std::int64_t kCell = kPageElements / 4;
    PagedTensor const paged{27, mPool};
    auto const all = paged.pages(0, 27);
    for (int round = 0; round < 500; ++round)
    {
        // The last axis stays whole, so that the model can count cells of a quarter page.
        auto view = all.reshape(ITensor::makeShape({4, 3, 9, kCell}));
        for (int axis = 0; axis < 3; ++axis)
        {
            auto const start = below(2) * below(view.shape.d[axis]);
            view = view.narrow(axis, start, view.shape.d[axis] - start - below(2) * below(view.shape.d[axis] - start));
            view = stepped(view, axis, 1 + below(2) * below(8));
            view = below(2) == 0 ? view.flip(axis) : view;
        }
        std::map<std::int64_t, int> cellsInPage;
        auto const first = static_cast<std::byte*>(view.data) - static_cast<std::byte*>(all.data);
        for (std::int64_t cell = 0; cell < static_cast<std::int64_t>(view.getSize()) / kCell; ++cell)
        {
            auto const* const extents = view.shape.d;
            auto const offset = cell % extents[2] * view.strides.d[2]
                + cell / extents[2] % extents[1] * view.strides.d[1]
                + cell / extents[2] / extents[1] * view.strides.d[0];
            ++cellsInPage[(first + offset) / kPageElements];
        }
        std::string touched(27, '.');
        std::string left(27, 'C');
        for (auto const& [page, cells] : cellsInPage)
        {
            touched[page] = 'C';
            left[page] = cells == 4 ? '.' : 'C';
        }
        std::array axes{0, 1, 2, 3};
        std::ranges::shuffle(axes, random);
        view = (below(2) == 0 ? view.flip(3) : view).permute(axes);
        view = view.expand({5, {1 + below(3), view.shape.d[0], view.shape.d[1], view.shape.d[2], view.shape.d[3]}});

        decommit(all);
        commit(view);
        ASSERT_EQ(paged.draw(), touched) << round;
        checkCommitted("test", view);
        commit(all);
        decommit(view);
        ASSERT_EQ(paged.draw(), left) << round;
    }
}

TEST_F(SparseView, RunsThatTouchAcrossRowsFillAPageTogether)
{
    PagedTensor const paged{3, mPool};
    commit(*paged.tensor);
    decommit(stepped(paged.pages(0, 3).reshape(ITensor::makeShape({2, 3, -1})), 1, 2));
    EXPECT_EQ(paged.draw(), "C.C");
}

TEST_F(SparseView, AHalfByteOutsideKeepsItsPage)
{
    PagedTensor const paged{3, mPool};
    auto const nibbles = paged.pages(0, 3).reshape(ITensor::makeShape({-1})).reinterpret(DataType::kINT4);
    commit(nibbles.narrow(0, 0, 2 * kPageElements + 1));
    EXPECT_EQ(paged.draw(), "CC.");
    decommit(nibbles.narrow(0, 0, 2 * kPageElements - 1));
    decommit(stepped(nibbles, 0, 2));
    decommit(nibbles.narrow(0, 0, 2 * kPageElements - 1).flip(0));
    EXPECT_EQ(paged.draw(), "CC.");
    decommit(nibbles.narrow(0, 0, 4 * kPageElements - 1));
    EXPECT_EQ(paged.draw(), ".C.");
}

TEST_F(SparseView, TheLastPageGoesWithTheLastElements)
{
    SparseTensor tensor{bytesShape(kPage + 1), DataType::kUINT8, mPool};
    commit(tensor);
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 2 * kPage);
    decommit(stepped(TensorRef::of(tensor), 0, 2));
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), kPage);
}

TEST_F(SparseView, OneOfATebibyteIsNotWalkedByTheElement)
{
    SparseTensor tensor{ITensor::makeShape({1 << 20, 1 << 18, 4}), DataType::kUINT8, mPool, kPage};
    auto const all = TensorRef::of(tensor);
    commit(stepped(all, 0, 1 << 12).select(2, 0));
    TensorRef const windows{all.data, all.type, all.memory, -1, {3, {1 << 14, 1 << 14, 1 << 14}},
        {3, {4 * kPageElements, 5 * kPageElements, 7 * kPageElements}}};
    for (auto const& view : {stepped(all, 1, 2), all.select(2, 0), all.flip(0).select(2, 3), windows})
    {
        EXPECT_THROW_WITH(checkCommitted("test", view), Error, "have no pages");
        decommit(view);
    }
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 256 * kPage);
    decommit(all.permute({2, 0, 1}));
    EXPECT_EQ(tensor.getMemory().getCommittedBytes(), 0);
}

TEST_F(SparseView, BadArgumentsAreNamed)
{
    auto const ordinary = BufferManager::cpu(4);
    EXPECT_THROW_WITH(commit(*ordinary), Error, "commit: the CPU memory", "not that of a sparse tensor");
    EXPECT_THROW_WITH(decommit(TensorRef::of(*ordinary)), Error, "decommit", "not that of a sparse tensor");
    PagedTensor const paged{2, mPool};
    auto beyond = paged.pages(1);
    beyond.shape.d[0] = 2;
    EXPECT_THROW_WITH(commit(beyond), Error, "(2, 2097152)", "passes an end");
    beyond.strides.d[0] *= -2;
    EXPECT_THROW_WITH(decommit(beyond), Error, "passes an end");
    commit(paged.pages(1, 0));
    EXPECT_EQ(paged.draw(), "..");

    auto const make = [&](std::size_t bytes, std::optional<std::size_t> pageBytes = {}) {
        return SparseTensor{bytesShape(bytes), DataType::kUINT8, mPool, pageBytes}.getMemory().getPageBytes();
    };
    EXPECT_EQ(make(0), kPage);
    EXPECT_EQ(make(8 * kGiB), 16 * kMiB);
    EXPECT_EQ(make(1024 * kGiB), 128 * kMiB);
    EXPECT_THROW_WITH(make(1024 * kGiB + 1), Error, "above the largest");
    for (auto const size : {kMiB, 3 * kMiB, 256 * kMiB})
    {
        EXPECT_THROW_WITH(make(kGiB, size), Error, "a power of two", std::to_string(size));
    }
    EXPECT_THROW_WITH((SparseTensor{bytesShape(1), DataType::kUINT8, MemoryType::kPINNED}), Error, "not PINNED");
}

//! Pages 0, 1 and 3 of 4 are committed, and hold ones.
class SparseHole : public testing::TestWithParam<PageKind>
{
protected:
    SparseHole()
    {
        commit(mPaged.pages(0, 2));
        commit(mPaged.pages(3));
        tensorhold::fill(mPaged.pages(0, 2), 1, mManager.getStream());
        tensorhold::fill(mPaged.pages(3), 1, mManager.getStream());
    }

    [[nodiscard]] std::vector<std::uint8_t> read(TensorRef const& view) const
    {
        std::vector<std::uint8_t> bytes(view.getSize());
        copy(view, TensorRef::of(bytes.data(), view.type, view.shape), mManager.getStream());
        return bytes;
    }

    [[nodiscard]] bool has(TensorRef const& view, std::uint8_t byte) const
    {
        return read(view) == std::vector<std::uint8_t>(view.getSize(), byte);
    }

    static constexpr auto* kNamed = "bytes 4194304 to 6291456 of the sparse tensor";

    DevicePool mPool{{.pages = GetParam()}};
    BufferManager mManager;
    PagedTensor mPaged{4, mPool};
    TensorRef mAll = mPaged.pages(0, 4);
};

TEST_P(SparseHole, IsRefusedByCopiesFillsAndPrintingBeforeTheyWrite)
{
    auto const& stream = mManager.getStream();
    auto const other = BufferManager::cpu(mAll.shape, mAll.type);
    mManager.setMem(*other, 2);
    auto const small = ITensor::slice(mPaged.tensor, {2, 0}, 16);
    std::ostringstream text;
    EXPECT_THROW_WITH(copy(TensorRef::of(*other), mAll, stream), Error, "copy:", kNamed);
    EXPECT_THROW_WITH(copy(mAll, TensorRef::of(*other), stream), Error, "copy:", kNamed);
    EXPECT_THROW_WITH(read(TensorRef::of(*small)), Error, "bytes 4194304 to 4194320");
    EXPECT_THROW_WITH(tensorhold::fill(mAll.flip(0), 2, stream), Error, "fill:", kNamed);
    EXPECT_THROW_WITH(mManager.copy(*other, *mPaged.tensor), Error, "BufferManager::copy:", kNamed);
    EXPECT_THROW_WITH(mManager.copy(other->data(), *small), Error, "have no pages");
    EXPECT_THROW_WITH(mManager.copy(small->data(), *IBuffer::view(mManager.gpu(16))), Error, "have no pages");
    EXPECT_THROW_WITH(mManager.copyFrom(*mPaged.tensor, MemoryType::kCPU), Error, "copyFrom:", kNamed);
    EXPECT_THROW_WITH(mManager.setZero(*mPaged.tensor), Error, kNamed);
    EXPECT_THROW_WITH(mManager.setMem(*small, 2), Error, "have no pages");
    EXPECT_THROW_WITH(text << *mPaged.tensor, Error, "printing:", kNamed);
    EXPECT_EQ(text.str(), "");
    EXPECT_TRUE(has(mPaged.pages(0, 2), 1) && has(mPaged.pages(3), 1) && has(TensorRef::of(*other), 2));
}

TEST_P(SparseHole, IsSteppedOverByAView)
{
    auto const& stream = mManager.getStream();
    auto const ends = stepped(mAll, 0, 3).narrow(1, 0, 1024);
    auto const pinned = BufferManager::pinned(ends.shape, ends.type);
    tensorhold::fill(ends, 5, stream);
    tensorhold::fill(ends.select(0, 1), 6, stream);
    copy(ends.flip(0), TensorRef::of(*pinned), stream);
    stream.synchronize();
    EXPECT_TRUE(has(TensorRef::of(*pinned).select(0, 0), 6) && has(TensorRef::of(*pinned).select(0, 1), 5));
    copy(TensorRef::of(*pinned), ends, stream);
    EXPECT_EQ(read(ends.narrow(1, 0, 2).permute({1, 0})), (std::vector<std::uint8_t>{6, 5, 6, 5}));
    EXPECT_TRUE(has(mPaged.pages(1), 1) && has(stepped(mAll, 0, 3).narrow(1, 1024, 1024), 1));
}

TEST_P(SparseHole, IsRefusedBySavesAndLoadsBeforeTheyWrite)
{
    ScratchFolder const folder;
    auto const path = folder.path("model.safetensors");
    auto const& stream = mManager.getStream();
    std::vector<NamedTensor> tensors{{"first", mPaged.pages(0)}, {"second", mPaged.pages(1, 2)}};
    EXPECT_THROW_WITH(saveSafetensors(tensors, path, stream), Error, "second", kNamed);
    EXPECT_THROW_WITH(saveNpy(mAll, folder.path("array.npy"), stream), Error, "saving:", kNamed);
    EXPECT_TRUE(std::filesystem::is_empty(std::filesystem::path{path}.parent_path()));

    tensors[1].tensor = stepped(mPaged.pages(1, 3), 0, 2);
    saveSafetensors(tensors, path, stream);
    tensorhold::fill(mPaged.pages(0, 2), 2, stream);
    std::vector<LoadTarget> targets{{{"first"}, mPaged.pages(0)}, {{"second"}, mPaged.pages(1, 2)}};
    EXPECT_THROW_WITH(Checkpoint{path}.loadInto(targets, stream), Error, "second", kNamed);
    EXPECT_TRUE(has(mPaged.pages(0, 2), 2));
    targets[1].destination = tensors[1].tensor;
    Checkpoint{path}.loadInto(targets, stream);
    EXPECT_TRUE(has(mPaged.pages(0, 2), 1));
}

TEST_P(SparseHole, IsStillMemoryOfItsKindAndDevice)
{
    auto* const address = mPaged.span(2).data;
    auto const memory = GetParam() == PageKind::kGPU ? MemoryType::kGPU : MemoryType::kCPU;
    auto const ref = TensorRef::of(address, DataType::kUINT8, bytesShape(kPage));
    auto const wrapped = ITensor::wrap(address, DataType::kUINT8, bytesShape(kPage));
    EXPECT_EQ(std::pair(ref.memory, ref.device), std::pair(memory, mPool.getDevice()));
    EXPECT_EQ(std::pair(wrapped->getMemoryType(), wrapped->getDevice()), std::pair(memory, mPool.getDevice()));
    commit(*wrapped);
    EXPECT_EQ(mPaged.draw(), "CCCC");
}

INSTANTIATE_TEST_SUITE_P(, SparseHole, testing::Values(PageKind::kGPU, PageKind::kHOST),
    [](auto const& each) { return each.param == PageKind::kGPU ? "Gpu" : "Host"; });

TEST(SparseBlocks, OnlyThoseThatAreCopiedNeedPages)
{
    DevicePool pool;
    CudaStream const stream;
    PagedTensor const paged{8, pool};
    auto const cache = paged.pages(0, 8).reshape(ITensor::makeShape({2, 4, -1}));
    auto const blocks = BlockCache::layerFirst(cache);
    commit(cache.select(1, 1));
    commit(paged.pages(3));
    fill(paged.span(1), 1, stream);
    fill(paged.span(5), 2, stream);
    std::array const one{1};
    std::array const three{3};
    EXPECT_THROW_WITH(copyBlocks(blocks, one, blocks, three, stream), Error, "copyBlocks: bytes 14680064 to 16777216");
    EXPECT_THROW_WITH(copyBlocks(blocks, three, blocks, one, stream), Error, "copyBlocks: bytes 14680064 to 16777216");
    EXPECT_TRUE(readsAs(paged.span(3), 0, stream) && readsAs(paged.span(1), 1, stream));
    commit(cache.select(1, 3));
    copyBlocks(blocks, one, blocks, three, stream);
    EXPECT_TRUE(readsAs(paged.span(3), 1, stream) && readsAs(paged.span(7), 2, stream));
}

TEST(SparseSharing, NeedsEveryPageFromTheFirstElementToTheLast)
{
    DevicePool pool;
    PagedTensor const paged{3, pool};
    commit(stepped(paged.pages(0, 3), 0, 2));
    EXPECT_THROW_WITH(shareTensor(paged.tensor), Error, "shareTensor", "2097152");
    EXPECT_THROW_WITH(shareTensor(paged.pages(1), paged.tensor), Error, "shareTensor", "2097152");
    auto const ticket = shareTensor(paged.pages(2), nullptr);
    EXPECT_THROW_WITH(decommit(paged.pages(2)), Error, "shared with another process");
    EXPECT_TRUE(revokeTicket(ticket));
    decommit(paged.pages(2));
}

TEST(SparseDevice, AnAddressWithoutAPageIsOfTheTensorsGpu)
{
    SKIP_UNLESS_DEVICES(2);
    SparseTensor const tensor{bytesShape(kGiB), DataType::kUINT8, MemoryType::kGPU, 1};
    EXPECT_EQ(getPointerInfo(tensor.data()).device, 1);
    EXPECT_EQ(tensor.getDevice(), 1);
}

} // namespace
} // namespace tensorhold::test
