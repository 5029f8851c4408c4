#include "copy/region.h"

#include "tensorhold/core/error.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/device/device.h"
#include "tensorhold/memory/pinned.h"

#include <algorithm>
#include <cstring>
#include <ostream>
#include <sstream>

namespace tensorhold::test
{
namespace
{

struct FloatFormat
{
    int exponentBits;
    int fractionBits; //!< 0 for an integer type.

    [[nodiscard]] std::uint64_t bias() const
    {
        return (std::uint64_t{1} << (exponentBits - 1)) - 1;
    }
};

FloatFormat floatFormatOf(DataType type)
{
    switch (type)
    {
    case DataType::kDOUBLE:
        return {11, 52};
    case DataType::kFLOAT:
        return {8, 23};
    case DataType::kHALF:
        return {5, 10};
    case DataType::kBF16:
        return {8, 7};
    case DataType::kFP8:
        return {4, 3};
    case DataType::kFP8_E5M2:
        return {5, 2};
    default:
        return {};
    }
}

std::uint64_t nextNoise()
{
    static std::uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 32;
}

//! The regions of a device share a stream, so that the pool hands one's memory to the next as early as it may.
BufferManager managerOf(int device)
{
    static std::array<std::weak_ptr<CudaStream>, 2> streams;
    auto stream = streams.at(device).lock();
    if (!stream)
    {
        auto const current = common::getDevice();
        common::setDevice(device);
        streams.at(device) = stream = std::make_shared<CudaStream>();
        common::setDevice(current);
    }
    return BufferManager{stream};
}

IBuffer::UniquePtr allocateIn(Place place, std::size_t bytes)
{
    switch (place)
    {
    case Place::kCPU:
        return BufferManager::cpu(bytes);
    case Place::kPINNED:
        return BufferManager::pinned(bytes);
    case Place::kPINNED_POOL:
        return BufferManager::pinnedPool(bytes);
    case Place::kMANAGED:
        return BufferManager::managed(bytes);
    case Place::kGPU_SYNC:
        return BufferManager::gpuSync(bytes);
    default:
        auto const manager = managerOf(place == Place::kOTHER_GPU ? 1 : 0);
        auto buffer = manager.gpu(bytes);
        manager.getStream().synchronize();
        return buffer;
    }
}

//! Sanitizers make each element slow, so a row that is contiguous on both sides is moved whole.
void loop(TensorRef const& source, std::uint8_t const* from, TensorRef const& destination, std::uint8_t* to, int axis)
{
    auto const fromSize = static_cast<std::int64_t>(common::getDTypeSize(source.type));
    auto const toSize = static_cast<std::int64_t>(common::getDTypeSize(destination.type));
    auto const rank = destination.shape.nbDims;
    auto const extent = rank == 0 ? 1 : destination.shape.d[axis];
    auto const fromStep = rank == 0 ? 0 : source.strides.d[axis] * fromSize;
    auto const toStep = rank == 0 ? 0 : destination.strides.d[axis] * toSize;
    auto const isRow = axis + 1 >= rank;
    auto const converts = source.type != destination.type;
    if (isRow && !converts && fromStep == fromSize && toStep == toSize)
    {
        std::memcpy(to, from, extent * toSize);
        return;
    }
    for (std::int64_t index = 0; index < extent; ++index)
    {
        if (!isRow)
        {
            loop(source, from + index * fromStep, destination, to + index * toStep, axis + 1);
        }
        else if (converts)
        {
            std::uint64_t bits = 0;
            std::memcpy(&bits, from + index * fromStep, fromSize);
            bits = convertExact(bits, source.type, destination.type);
            std::memcpy(to + index * toStep, &bits, toSize);
        }
        else
        {
            std::memcpy(to + index * toStep, from + index * fromStep, toSize);
        }
    }
}

Conversion conversionFor(TensorRef const& source, TensorRef const& destination)
{
    return source.type == destination.type ? Conversion::kNONE : Conversion::kALLOWED;
}

constexpr std::int64_t kColumns = 1040;
constexpr std::int64_t kPitch = 1100;

} // namespace

std::ostream& operator<<(std::ostream& out, Place place)
{
    constexpr std::array kNames{"pageable", "pinned", "pinned pool", "managed", "GPU pool", "gpuSync", "other GPU"};
    return out << kNames.at(static_cast<std::size_t>(place));
}

std::ostream& operator<<(std::ostream& out, Route route)
{
    return out << route.from << " to " << route.to;
}

std::ostream& operator<<(std::ostream& out, Transfer::Kind kind)
{
    constexpr std::array kNames{"contiguous", "wide rows", "transposing", "converting"};
    return out << kNames.at(static_cast<std::size_t>(kind));
}

std::vector<Place> allPlaces()
{
    std::vector places{
        Place::kCPU, Place::kPINNED, Place::kPINNED_POOL, Place::kMANAGED, Place::kGPU, Place::kGPU_SYNC};
    if (deviceCount() > 1)
    {
        places.push_back(Place::kOTHER_GPU);
    }
    return places;
}

std::vector<Route> routesAmong(std::vector<Place> const& places)
{
    std::vector<Route> routes;
    for (auto const from : places)
    {
        for (auto const to : places)
        {
            routes.push_back({from, to});
        }
    }
    return routes;
}

std::vector<Route> mainRoutes()
{
    return routesAmong({Place::kCPU, Place::kPINNED, Place::kGPU});
}

std::uint64_t convertExact(std::uint64_t bits, DataType from, DataType to)
{
    auto const in = floatFormatOf(from);
    auto const out = floatFormatOf(to);
    if (out.fractionBits == 0)
    {
        return bits;
    }
    auto const sign = bits >> (in.exponentBits + in.fractionBits);
    auto const exponent = ((bits >> in.fractionBits) & (2 * in.bias() + 1)) + out.bias() - in.bias();
    auto const fraction = (bits >> (in.fractionBits - 2)) & 3;
    return (((sign << out.exponentBits | exponent) << 2) | fraction) << (out.fractionBits - 2);
}

Shape dims(std::initializer_list<std::int64_t> extents)
{
    Shape shape{static_cast<std::int32_t>(extents.size()), {}};
    std::ranges::copy(extents, shape.d);
    return shape;
}

std::string describe(TensorRef const& tensor)
{
    std::ostringstream text;
    text << getMemoryTypeName(tensor.memory) << ' ' << common::getDtypeString(tensor.type) << ' ' << tensor.shape
         << " with strides " << tensor.strides << " at " << tensor.data;
    return text.str();
}

Region::Region(Place place, std::size_t bytes)
    : mBuffer{allocateIn(place, bytes)}
    , mData{static_cast<std::uint8_t*>(mBuffer->data())}
    , mModel(bytes)
{
    scramble();
}

TensorRef Region::tensor(DataType type, Shape const& shape, std::size_t offset) const
{
    return TensorRef::of(mData + offset, type, shape);
}

TensorRef Region::tensor(DataType type, Shape const& shape, Shape const& strides, std::size_t offset) const
{
    return TensorRef::of(mData + offset, type, shape, strides);
}

TensorRef Region::bytes() const
{
    return TensorRef::of(*mBuffer);
}

void Region::scramble()
{
    Bytes period(kPeriod + 3);
    for (std::size_t offset = 0; offset < kPeriod; offset += 4)
    {
        auto const noise = nextNoise();
        std::memcpy(&period[offset], &noise, 4);
    }
    period.resize(kPeriod);
    writeRepeated(period, 0);
}

void Region::scramble(DataType type, std::size_t offset)
{
    auto const size = common::getDTypeSize(type);
    auto const isInteger = floatFormatOf(type).fractionBits == 0;
    Bytes period(std::min(kPeriod, mModel.size() / size + 1) * size);
    for (auto *element = period.data(), *const end = element + period.size(); element != end; element += size)
    {
        auto const noise = nextNoise();
        auto const asE5M2 = (noise & 0x80) | ((13 << 2) + (noise & 31));
        auto const bits = isInteger ? noise & 127 : convertExact(asE5M2, DataType::kFP8_E5M2, type);
        std::memcpy(element, &bits, size);
    }
    writeRepeated(period, offset % size);
}

void Region::writeRepeated(Bytes const& period, std::size_t phase)
{
    for (auto offset = phase; offset < mModel.size(); offset += period.size())
    {
        std::memcpy(&mModel[offset], period.data(), std::min(period.size(), mModel.size() - offset));
    }
    if (mBuffer->getMemoryType() == MemoryType::kGPU)
    {
        writeDevice(mData, mModel);
    }
    else
    {
        std::memcpy(mData, mModel.data(), mModel.size());
    }
}

void Region::free()
{
    mBuffer.reset();
}

std::ptrdiff_t Region::offsetOf(TensorRef const& tensor) const
{
    return static_cast<std::uint8_t const*>(tensor.data) - mData;
}

void Region::expectCopy(Region const& from, TensorRef const& source, TensorRef const& destination)
{
    auto const temporary = &from == this ? mModel : Bytes{};
    auto const& before = &from == this ? temporary : from.mModel;
    loop(source, before.data() + from.offsetOf(source), destination, mModel.data() + offsetOf(destination), 0);
}

void Region::expectFill(TensorRef const& destination, std::uint64_t bits)
{
    std::array<std::uint64_t, 4> const element{bits};
    auto source = destination;
    std::ranges::fill(source.strides.d, 0);
    loop(source, reinterpret_cast<std::uint8_t const*>(element.data()), destination,
        mModel.data() + offsetOf(destination), 0);
}

testing::AssertionResult Region::isAsExpected() const
{
    auto const isOnGpu = mBuffer->getMemoryType() == MemoryType::kGPU;
    auto const fetched = isOnGpu ? readDevice(mData, mModel.size()) : Bytes{};
    auto const* const actual = isOnGpu ? fetched.data() : mData;
    if (std::memcmp(actual, mModel.data(), mModel.size()) == 0)
    {
        return testing::AssertionSuccess();
    }
    auto const [wanted, found] = std::mismatch(mModel.begin(), mModel.end(), actual);
    return testing::AssertionFailure() << "byte " << found - actual << " of " << mModel.size() << " at "
                                       << static_cast<void const*>(mData) << " is " << +*found << ", not " << +*wanted;
}

void finish(StreamRef stream)
{
    require(cuStreamSynchronize(stream.get()));
}

testing::AssertionResult copiesLikeALoop(
    Region const& from, TensorRef const& source, Region& to, TensorRef const& destination, StreamRef stream)
{
    to.expectCopy(from, source, destination);
    auto result = testing::AssertionFailure();
    try
    {
        copy(source, destination, stream, conversionFor(source, destination));
        if (destination.memory != MemoryType::kCPU)
        {
            finish(stream);
        }
        result = to.isAsExpected();
        if (result && &from != &to)
        {
            result = from.isAsExpected();
        }
    }
    catch (Error const& error)
    {
        result << error.what();
    }
    return result ? result : result << "\n  from " << describe(source) << "\n  to   " << describe(destination);
}

Transfer::Transfer(Route route, Kind kind, std::int64_t rows)
    : from{route.from, rows * kPitch * sizeof(float)}
    , to{route.to, rows * kPitch * sizeof(float)}
    , source{from.tensor(DataType::kFLOAT, dims({rows, kColumns}))}
    , destination{to.tensor(kind == Kind::kCONVERTING ? DataType::kBF16 : DataType::kFLOAT, source.shape, 16)}
{
    if (kind == Kind::kWIDE_ROWS)
    {
        source.strides = dims({kPitch, 1});
    }
    if (kind == Kind::kTRANSPOSING)
    {
        source.strides = dims({1, rows});
    }
}

void Transfer::renew()
{
    from.scramble(source.type);
    to.expectCopy(from, source, destination);
}

void Transfer::run(StreamRef stream) const
{
    copy(source, destination, stream, conversionFor(source, destination));
}

testing::AssertionResult Transfer::works(StreamRef stream)
{
    from.scramble(source.type);
    return copiesLikeALoop(from, source, to, destination, stream);
}

WithCopyStream::WithCopyStream()
    : mPinnedLimit{getPinnedLimit()}
{
    loadCopyKernels(0);
}

WithCopyStream::~WithCopyStream()
{
    setThreadLimit(0);
    setPinnedLimit(mPinnedLimit);
}

} // namespace tensorhold::test
