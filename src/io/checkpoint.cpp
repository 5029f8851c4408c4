#include "tensorhold/io/checkpoint.h"

#include "copy/checkTypes.h"
#include "core/shapeText.h"
#include "io/formats/header.h"
#include "io/formats/index.h"
#include "io/loader.h"
#include "io/messages.h"
#include "io/modelFolder.h"
#include "tensor/refLayout.h"
#include "tensorhold/memory/devicePool.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

namespace tensorhold
{

using io::namingFile;
using io::quote;

struct Checkpoint::State
{
    std::string path;
    std::vector<io::InputFile> files{};
    std::vector<TensorInfo> tensors{};
    std::unordered_map<std::string_view, TensorInfo const*> byName{};
    io::Header layout{}; //!< The file's header. Its tensors are kept in `tensors` instead.

    //! False if a save replaced the checkpoint meanwhile, so that the shards may be missing or a mix of two saves.
    [[nodiscard]] bool tryOpen();
    void openShards(io::InputFile const& indexFile);
    //! Adds the tensors that `isListed` accepts.
    void addFile(io::InputFile file, std::function<bool(std::string const&)> const& isListed);

    [[nodiscard]] TensorInfo const& at(std::string const& name) const;
    //! Describes where `part` lies in its file. The result's address is fileOrigin() plus its offset there.
    [[nodiscard]] TensorRef locate(TensorPart const& part) const;
    [[nodiscard]] io::Read plan(LoadTarget const& target) const;
};

bool Checkpoint::State::tryOpen()
{
    auto file = io::openCheckpoint(path);
    path = file.getPath();
    if (!path.ends_with(".json"))
    {
        addFile(std::move(file), [](std::string const& /*name*/) { return true; });
        return true;
    }
    // A save touches no shard of an index until it has replaced or removed that index.
    try
    {
        openShards(file);
    }
    catch (Error const&)
    {
        if (!file.isReplaced())
        {
            throw;
        }
        return false;
    }
    return !file.isReplaced();
}

void Checkpoint::State::addFile(io::InputFile file, std::function<bool(std::string const&)> const& isListed)
{
    auto const& added = files.emplace_back(std::move(file));
    auto header = namingFile(added.getPath(), [&] { return io::readHeader(added); });
    for (auto& tensor : std::exchange(header.tensors, {}))
    {
        if (isListed(tensor.name))
        {
            tensors.push_back(
                {std::move(tensor.name), tensor.type, tensor.shape, tensor.bytes, files.size() - 1, tensor.offset});
        }
    }
    layout.metadata.merge(header.metadata);
    header.metadata = std::move(layout.metadata);
    layout = std::move(header);
}

void Checkpoint::State::openShards(io::InputFile const& indexFile)
{
    auto index = namingFile(path, [&] { return io::readIndex(indexFile); });
    std::vector<std::size_t> order(index.files.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(
        order, {}, [&](std::size_t shard) -> auto const& { return index.files[shard]; });
    for (auto const shard : order)
    {
        auto const file = std::filesystem::path{path}.replace_filename(index.files[shard]).string();
        if (std::error_code ignored; !std::filesystem::exists(file, ignored))
        {
            fail("{:?}: its shard {} is missing; finish the download", path, quote(index.files[shard]));
        }
        addFile(namingFile(file, [&] { return io::InputFile{file}; }),
            [&](std::string const& name)
            {
                auto const entry = index.fileOf.find(name);
                return entry != index.fileOf.end() && entry->second == shard && (index.fileOf.erase(entry), true);
            });
        if (layout.isNpy)
        {
            fail("{:?}: its shard {} is a .npy file", path, quote(index.files[shard]));
        }
    }
    if (auto const lost = index.fileOf.begin(); lost != index.fileOf.end())
    {
        fail("{:?}: it puts {} in {}, which has no such tensor", path, quote(lost->first),
            quote(index.files[lost->second]));
    }
}

TensorInfo const& Checkpoint::State::at(std::string const& name) const
{
    auto const found = byName.find(name);
    if (found == byName.end())
    {
        fail("{:?} has no tensor {}", path, quote(name));
    }
    return *found->second;
}

TensorRef Checkpoint::State::locate(TensorPart const& part) const
{
    auto const& info = at(part.name);
    TensorRef ref{io::fileOrigin() + info.offset, info.type, MemoryType::kCPU, -1, info.shape, {}};
    auto const reverse
        = [this](Shape& shape) { std::reverse(shape.d, shape.d + (layout.isColumnMajor ? shape.nbDims : 0)); };
    reverse(ref.shape);
    setRowMajor(ref);
    reverse(ref.shape);
    reverse(ref.strides);
    try
    {
        for (auto const& slice : part.slices)
        {
            ref = ref.narrow(slice.axis, slice.start, slice.length);
        }
    }
    catch (Error const& error)
    {
        fail("slicing {}: {}", quote(part.name), error.what());
    }
    return ref;
}

io::Read Checkpoint::State::plan(LoadTarget const& target) const
{
    auto const& info = at(target.part.name);
    auto source = locate(target.part);
    auto const& destination = target.destination;
    auto const operation = "loading " + quote(info.name);
    checkRef(operation.c_str(), destination);
    source = source.shape.nbDims == 0 && destination.shape.nbDims == 1 ? source.reshape({1, {1}}) : source;
    if (!ITensor::shapeEquals(source.shape, destination.shape))
    {
        fail("{}: it has the shape {}, but the destination has {}", operation, formatShape(source.shape),
            formatShape(destination.shape));
    }
    checkTypes(operation.c_str(), source.type, destination.type, Conversion::kALLOWED);
    auto const& type = getDataTypeInfo(info.type);
    auto const swapBytes = !layout.isSwapped ? 0 : type.bits / (type.numpyCode[0] == 'c' ? 16 : 8);
    return {&files[info.file], source, destination, swapBytes, &info.name};
}

Checkpoint::Checkpoint(std::string const& path)
{
    constexpr int kMostOpenings = 1000;
    auto state = std::make_shared<State>(State{path});
    for (int attempts = 1; !state->tryOpen(); ++attempts)
    {
        if (attempts == kMostOpenings)
        {
            fail("{:?}: it was replaced each of the {} times that it was being opened", path, attempts);
        }
        *state = State{path};
    }
    state->byName.reserve(state->tensors.size());
    for (auto const& tensor : state->tensors)
    {
        state->byName.emplace(tensor.name, &tensor);
    }
    mState = std::move(state);
}

Checkpoint::Format Checkpoint::getFormat() const noexcept
{
    return mState->layout.isNpy ? Format::kNPY : Format::kSAFETENSORS;
}

std::span<TensorInfo const> Checkpoint::getTensors() const noexcept
{
    return mState->tensors;
}

TensorInfo const* Checkpoint::find(std::string_view name) const
{
    auto const found = mState->byName.find(name);
    return found != mState->byName.end() ? found->second : nullptr;
}

Metadata const& Checkpoint::getMetadata() const noexcept
{
    return mState->layout.metadata;
}

std::vector<std::string> Checkpoint::getFiles() const
{
    std::vector<std::string> paths;
    std::ranges::transform(mState->files, std::back_inserter(paths), &io::InputFile::getPath);
    return paths;
}

Shape Checkpoint::getShape(TensorPart const& part) const
{
    return mState->locate(part).shape;
}

TensorPart Checkpoint::getShard(std::string const& name, int axis, int index, int count) const
{
    auto const shape = getShape({name});
    auto const place = axis < 0 ? axis + shape.nbDims : axis;
    if (place < 0 || place >= shape.nbDims || index < 0 || index >= count || shape.d[place] % count != 0)
    {
        fail("{}, of shape {}, has no part {} of {} equal ones along axis {}", quote(name), formatShape(shape), index,
            count, axis);
    }
    auto const length = shape.d[place] / count;
    return {name, {{axis, index * length, length}}};
}

ITensor::TensorMap Checkpoint::load(BufferManager const& manager, MemoryType memory, LoadOptions const& options) const
{
    std::vector<LoadRequest> requests;
    for (auto const& tensor : getTensors())
    {
        requests.push_back({{tensor.name}});
    }
    auto tensors = load(requests, manager, memory, options);
    ITensor::TensorMap map;
    for (std::size_t index = 0; index < tensors.size(); ++index)
    {
        map.emplace(std::move(requests[index].part.name), std::move(tensors[index]));
    }
    return map;
}

std::vector<ITensor::UniquePtr> Checkpoint::load(std::span<LoadRequest const> requests, BufferManager const& manager,
    MemoryType memory, LoadOptions const& options) const
{
    std::vector<LoadTarget> targets;
    std::vector<std::size_t> sizes;
    for (auto const& request : requests)
    {
        auto wanted = mState->locate(request.part);
        wanted = wanted.shape.nbDims != 0 ? wanted : wanted.reshape({1, {1}});
        wanted.type = request.type.value_or(wanted.type);
        static_cast<void>(mState->plan(targets.emplace_back(LoadTarget{request.part, wanted})));
        sizes.push_back(detail::toBytes(wanted.getSize(), wanted.type));
    }
    auto const stream = memory != MemoryType::kCPU ? StreamRef{manager.getStream()} : StreamRef{};
    if (memory == MemoryType::kGPU)
    {
        DevicePool::forDevice(stream.getDevice()).prepare(sizes, stream);
    }
    std::vector<ITensor::UniquePtr> tensors;
    for (auto& [part, destination] : targets)
    {
        destination
            = TensorRef::of(*tensors.emplace_back(manager.allocate(memory, destination.shape, destination.type)));
    }
    loadInto(targets, stream, options);
    return tensors;
}

void Checkpoint::loadInto(std::span<LoadTarget const> targets, StreamRef stream, LoadOptions const& options) const
{
    std::vector<io::Read> reads;
    for (auto const& target : targets)
    {
        reads.push_back(mState->plan(target));
    }
    // Read in the order of the files and of the offsets in them, which is quickest for a disk.
    std::ranges::sort(reads, {}, [](io::Read const& read) { return std::pair{read.file, read.source.data}; });
    io::runReads(reads, stream, options);
}

} // namespace tensorhold
