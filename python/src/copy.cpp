//! `copy`, `copy_blocks` and `Tensor.to`.

#include "tensorhold/copy/copy.h"

#include "bindings.h"
#include "tensorhold/copy/blocks.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <span>
#include <utility>
#include <vector>

namespace tensorhold::python
{
namespace
{

//! Whether both the host and queued work can reach the memory.
bool isSharedWithHost(Tensor const& tensor)
{
    auto memory = tensor.ref.memory;
    if (memory == MemoryType::kGPU && tensor.storage->isForeign)
    {
        // PyTorch calls managed memory CUDA memory.
        memory = getPointerInfo(tensor.ref.data).type;
    }
    return memory != MemoryType::kGPU && memory != MemoryType::kCPU;
}

//! Runs `action` without the GIL, on `queue` and behind earlier work on the operands. A caller who named no `stream`
//! has none to wait for, so host memory is then finished with on return, and other libraries' later work on the GPU
//! operands comes after ours.
template <typename Action>
void runOn(Queue const& queue, nb::handle stream, std::span<Tensor const> operands, Action const& action)
{
    std::vector<std::uint64_t> seen;
    seen.reserve(operands.size());
    for (auto const& operand : operands)
    {
        seen.push_back(operand.storage->operations);
        awaitOn(operand, queue);
    }
    bool const mustFinish = stream.is_none() && std::ranges::any_of(operands, isSharedWithHost);
    bool isFinished{};
    {
        Unlocked const unlocked;
        action();
        isFinished = mustFinish && finishUnlessCapturing(queue);
    }
    for (std::size_t index = 0; !isFinished && index < operands.size(); ++index)
    {
        // Pageable memory is finished with.
        if (auto& storage = *operands[index].storage; operands[index].ref.memory != MemoryType::kCPU)
        {
            if (storage.operations != seen[index])
            {
                // The new mark must also cover what another thread queued meanwhile.
                storage.ready.holdBack(queue.stream);
            }
            storage.markUsedOn(queue);
            protectQueuedUse(operands[index], queue);
            if (stream.is_none())
            {
                handBack(operands[index], queue);
            }
        }
    }
    releaseKeptUnlessCapturing(queue);
}

//! An operand on a device chooses the device, and its library the stream. Earlier ones count first.
Queue queueFor(std::span<Tensor const> operands, std::span<nb::object const> objects, nb::handle stream)
{
    auto chosen = std::ranges::find_if(operands, &Tensor::isOnDevice);
    for (auto next = chosen; next != operands.end(); ++next)
    {
        if (next->isOnDevice() && !nb::isinstance<Tensor>(objects[next - operands.begin()]))
        {
            return parseQueue(stream, toDLDevice(next->ref).device_id, objects[next - operands.begin()]);
        }
    }
    return parseQueue(stream, chosen != operands.end() ? toDLDevice(chosen->ref).device_id : common::getDevice());
}

//! Libraries export their pinned memory as CPU memory.
void noticePinned(Tensor& tensor)
{
    if (auto& ref = tensor.ref; ref.memory == MemoryType::kCPU && tensor.storage->isForeign)
    {
        ref = TensorRef::of(ref.data, ref.type, ref.shape, ref.strides);
    }
}

void checkWritable(Tensor const& tensor)
{
    if (tensor.isReadOnly)
    {
        raise(PyExc_ValueError, "%s", "the destination is read-only");
    }
}

//! Without `queue`, both must be in host memory.
void copyOn(std::optional<Queue> const& queue, nb::handle stream, Tensor const& source, Tensor const& destination)
{
    if (queue)
    {
        std::array operands{source, destination};
        std::ranges::for_each(operands, noticePinned);
        runOn(*queue, stream, operands,
            [&] { copy(operands[0].ref, operands[1].ref, queue->stream, Conversion::kALLOWED); });
        return;
    }
    awaitOnHost(source);
    awaitOnHost(destination);
    auto from = source.ref;
    auto to = destination.ref;
    from.memory = to.memory = MemoryType::kCPU; // So that no stream is waited for.
    Unlocked const unlocked;
    copy(from, to, {}, Conversion::kALLOWED);
}

void copyAny(nb::handle source, nb::handle destination, nb::handle stream)
{
    std::array const objects{nb::borrow(destination), nb::borrow(source)};
    std::array const operands{toTensor(destination), toTensor(source)};
    checkWritable(operands[0]);
    std::optional<Queue> queue;
    if (!stream.is_none() || std::ranges::any_of(operands, &Tensor::isOnDevice))
    {
        queue = queueFor(operands, objects, stream);
    }
    copyOn(queue, stream, operands[1], operands[0]);
}

std::vector<std::int64_t> parseIds(nb::handle ids)
{
    std::vector<std::int64_t> result;
    if (!nb::hasattr(ids, "__dlpack__"))
    {
        for (auto const id : ids)
        {
            result.push_back(parseInteger(id));
        }
        return result;
    }
    auto const tensor = toTensor(ids);
    if (tensor.ref.shape.nbDims != 1 || (tensor.ref.type != DataType::kINT32 && tensor.ref.type != DataType::kINT64))
    {
        raise(PyExc_ValueError, "block ids are int32 or int64 along one axis, not %s of shape %R",
            nameOf(tensor.ref.type), toTuple(tensor.ref.shape).ptr());
    }
    auto const wide = copyOf(tensor, MemoryType::kCPU, DataType::kINT64);
    auto const* const first = static_cast<std::int64_t const*>(wide.ref.data);
    return {first, first + wide.ref.getSize()};
}

//! One side of `copy_blocks`, as it was given.
struct GivenCache
{
    std::vector<TensorRef> parts;
    bool isList{};
    bool isBlockFirst{};

    //! `layerAxes` are those within each part.
    [[nodiscard]] BlockCache read(int layerAxes) const
    {
        return isBlockFirst ? BlockCache::blockFirst(parts, layerAxes) : BlockCache::layerFirst(parts, layerAxes);
    }

    //! Whether the parts are the layers of `other` one by one, each of the shape (blocks, ...).
    [[nodiscard]] bool listsLayersOf(BlockCache const& other) const
    {
        return parts.size() == other.getLayers().size() && parts[0].shape.nbDims > 0
            && std::cmp_equal(parts[0].getSize() / other.getBlockElements(), parts[0].shape.d[0]);
    }
};

//! Adds the tensors of a cache to `operands`, and what they came from to `objects`.
GivenCache parseCache(
    nb::handle cache, std::string const& layout, std::vector<Tensor>& operands, std::vector<nb::object>& objects)
{
    if (layout != "layer_first" && layout != "block_first")
    {
        raise(PyExc_ValueError, "a layout is 'layer_first' or 'block_first', not '%s'", layout.c_str());
    }
    GivenCache given{{}, nb::isinstance<nb::list>(cache) || nb::isinstance<nb::tuple>(cache), layout == "block_first"};
    for (auto const part : given.isList ? nb::tuple{cache} : nb::make_tuple(cache))
    {
        objects.push_back(nb::borrow(part));
        noticePinned(operands.emplace_back(toTensor(part)));
        given.parts.push_back(operands.back().ref);
    }
    return given;
}

//! A list is the first of the layer axes, and its tensors have the others. Opposite one tensor, it may also stand for
//! all of them.
BlockCache readCache(GivenCache const& cache, GivenCache const& other, int layerAxes)
{
    if (!cache.isList || layerAxes <= 0)
    {
        return cache.read(layerAxes);
    }
    bool const isFlat = layerAxes > 1 && !other.isList && cache.listsLayersOf(other.read(layerAxes));
    return cache.read(isFlat ? 0 : layerAxes - 1);
}

void copyBlocksAny(nb::handle source, nb::handle sourceIds, nb::handle destination, nb::handle destinationIds,
    nb::handle stream, std::string const& sourceLayout, std::string const& destinationLayout, int layerAxes)
{
    std::vector<nb::object> objects;
    std::vector<Tensor> operands;
    auto const written = parseCache(destination, destinationLayout, operands, objects);
    std::ranges::for_each(operands, checkWritable);
    auto const read = parseCache(source, sourceLayout, operands, objects);
    auto const to = readCache(written, read, layerAxes);
    auto const from = readCache(read, written, layerAxes);
    auto const fromIds = parseIds(sourceIds);
    auto const toIds = parseIds(destinationIds);
    auto const queue = queueFor(operands, objects, stream);
    runOn(queue, stream, operands, [&] { copyBlocks(from, fromIds, to, toIds, queue.stream, Conversion::kALLOWED); });
}

nb::object convert(nb::pointer_and_handle<Tensor> self, std::optional<std::string> const& memoryName, nb::handle dtype,
    std::optional<int> device, nb::handle stream)
{
    auto const& ref = self.p->ref;
    auto const memory = memoryName ? parseMemory(*memoryName) : ref.memory;
    auto const type = dtype.is_none() ? ref.type : parseType(dtype);
    bool const isSame = memory == ref.memory && type == ref.type && device.value_or(ref.device) == ref.device;
    if (!isSame)
    {
        return nb::cast(copyOf(*self.p, memory, type, device, stream));
    }
    if (!stream.is_none())
    {
        // The caller goes on to use the result on that stream, as it would a copy.
        auto const queue = parseQueue(stream, ref.device >= 0 ? ref.device : common::getDevice());
        auto same = *self.p;
        noticePinned(same);
        awaitOn(same, queue);
    }
    return nb::borrow(self.h);
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): another thread may resize the caller's.
Tensor copyOf(Tensor tensor, MemoryType memory, DataType type, std::optional<int> device, nb::handle stream)
{
    bool const needsQueue
        = tensor.isOnDevice() || memory == MemoryType::kGPU || memory == MemoryType::kUVM || !stream.is_none();
    auto const queue = chooseQueue(needsQueue, memory, device, stream, tensor.ref.device);
    auto result = [&]
    {
        Unlocked const unlocked;
        // For a large sparse tensor the allocation would fail first, and hide the cause.
        checkCommitted("copy", tensor.ref);
        return Tensor::allocate(tensor.ref.shape, type, memory, queue);
    }();
    copyOn(queue, stream, tensor, result);
    return result;
}

void bindCopy(nb::module_& module, nb::class_<Tensor>& type)
{
    using namespace nb::literals;
    module.def("copy", &copyAny, "src"_a, "dst"_a, "stream"_a = nb::none(),
        "Copies between DLPack tensors of one shape, with any strides and memory, converting if the types differ.\n\n"
        "It runs on `stream`, or the framework's current one. Without `stream`, and outside a capture, all\n"
        "host memory is finished with on return. With it, only pageable memory is.");
    module.def("copy_blocks", &copyBlocksAny, "src"_a, "src_ids"_a, "dst"_a, "dst_ids"_a, "stream"_a = nb::none(),
        nb::kw_only(), "src_layout"_a = "layer_first", "dst_layout"_a = "layer_first", "layer_axes"_a = 1,
        "Copies block `src_ids[i]` to block `dst_ids[i]` of a paged cache, in every layer. It waits as `copy` does.\n\n"
        "A cache is a DLPack tensor in gpu, pinned or managed memory, of the shape (layers, blocks, ...) or,\n"
        "as 'block_first', (blocks, layers, ...), where `layer_axes` axes make up the layers. It may also be a\n"
        "list, which is then the first of those axes: with `layer_axes=2`, its tensors are (2, blocks, ...) or\n"
        "(blocks, 2, ...). Converts if the types differ.");
    type.def("to", &convert, "memory"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
        "stream"_a = nb::none(),
        "A contiguous copy in another memory, type or device, or the tensor itself if none of them differs.");
}

} // namespace tensorhold::python
