#include "copy/convert/hostConvert.h"

#include "copy/convert/hostLoops.h"

#include <algorithm>

namespace tensorhold
{
namespace
{

using namespace element;

using Loop = void (*)(std::byte const* source, std::byte* destination, std::size_t count);

//! The elements in a buffer that stays in the first-level cache.
constexpr std::size_t kPiece = 256;

//! A conversion by way of a hub type: f32, or the wider of two integers. It has a second loop only if neither side is
//! the hub.
struct Route
{
    Loop first{};
    Loop second{};
    std::size_t sourceWidth{};
    std::size_t destinationWidth{};

    void run(std::byte const* source, std::byte* destination, std::size_t count) const
    {
        if (second == nullptr)
        {
            first(source, destination, count);
            return;
        }
        alignas(kCacheLine) std::byte hub[kPiece * sizeof(float)];
        for (std::size_t done = 0; done < count; done += kPiece)
        {
            auto const size = std::min(kPiece, count - done);
            first(source + done * sourceWidth, hub, size);
            second(hub, destination + done * destinationWidth, size);
        }
    }
};

template <typename Codec, typename Hub>
constexpr bool kNeedsLoop = std::is_same_v<Hub, Float> ? !std::is_same_v<Codec, Hub>
                                                       : sizeof(typename Codec::Bits) < sizeof(typename Hub::Bits);

template <typename Loops, typename Hub>
Route findRoute(DataType from, DataType to)
{
    Route route;
    withCodec<typename Hub::Value>(from,
        [&]<typename Codec>(Codec)
        {
            route.sourceWidth = sizeof(typename Codec::Bits);
            if constexpr (kNeedsLoop<Codec, Hub>)
            {
                route.first = &Loops::template run<Codec, Hub>;
            }
        });
    withCodec<typename Hub::Value>(to,
        [&]<typename Codec>(Codec)
        {
            route.destinationWidth = sizeof(typename Codec::Bits);
            if constexpr (kNeedsLoop<Codec, Hub>)
            {
                (route.first == nullptr ? route.first : route.second) = &Loops::template run<Hub, Codec>;
            }
        });
    if (route.first == nullptr)
    {
        route.first = &Loops::template run<Hub, Hub>;
    }
    return route;
}

template <typename Loops>
Route findRoute(DataType from, DataType to)
{
    if (hasCodec<float>(from))
    {
        return findRoute<Loops, Float>(from, to);
    }
    Route route;
    withCodec<std::int64_t>(getDataTypeInfo(from).bits > getDataTypeInfo(to).bits ? from : to,
        [&]<typename Wider>(Wider)
        { route = findRoute<Loops, Integer<std::make_signed_t<typename Wider::Bits>>>(from, to); });
    return route;
}

#ifdef __x86_64__
//! For a scope, rounds to nearest and keeps subnormals, whatever the thread was set to.
class StandardRounding
{
public:
    StandardRounding() noexcept
    {
        if (isChanged())
        {
            _mm_setcsr((mMode & ~kControls) | _MM_MASK_MASK);
        }
    }

    StandardRounding(StandardRounding const&) = delete;
    StandardRounding& operator=(StandardRounding const&) = delete;

    ~StandardRounding()
    {
        if (isChanged())
        {
            _mm_setcsr(mMode);
        }
    }

private:
    static constexpr unsigned kControls
        = _MM_ROUND_MASK | _MM_FLUSH_ZERO_MASK | _MM_DENORMALS_ZERO_MASK | _MM_MASK_MASK;

    [[nodiscard]] bool isChanged() const noexcept
    {
        return (mMode & kControls) != _MM_MASK_MASK;
    }

    unsigned mMode = _mm_getcsr();
};

//! Writes whole cache lines with non-temporal stores, which spare the read of each. Needs aligned elements.
void runPastCache(Route const& route, std::byte const* source, std::byte* destination, std::size_t count)
{
    auto done = std::min(count, -reinterpret_cast<std::uintptr_t>(destination) % kCacheLine / route.destinationWidth);
    route.run(source, destination, done);
    alignas(kCacheLine) std::byte piece[kPiece * sizeof(std::int64_t)];
    for (; count - done >= kPiece; done += kPiece)
    {
        route.run(source + done * route.sourceWidth, piece, kPiece);
        Avx2Loops::stream(piece, destination + done * route.destinationWidth, kPiece * route.destinationWidth);
    }
    route.run(source + done * route.sourceWidth, destination + done * route.destinationWidth, count - done);
    _mm_sfence();
}
#endif

} // namespace

bool canConvert(DataType from, DataType to) noexcept
{
    return (hasCodec<float>(from) && hasCodec<float>(to))
        || (hasCodec<std::int64_t>(from) && hasCodec<std::int64_t>(to));
}

void convertOnHost(DataType from, void const* source, DataType to, void* destination, std::size_t count,
    [[maybe_unused]] bool bypassCache) noexcept
{
#ifdef __x86_64__
    StandardRounding const rounding;
    if (static bool const hasAvx2 = Avx2Loops::isSupported(); hasAvx2)
    {
        auto const route = findRoute<Avx2Loops>(from, to);
        auto const* const input = static_cast<std::byte const*>(source);
        auto* const output = static_cast<std::byte*>(destination);
        if (bypassCache && count >= 4 * kPiece
            && reinterpret_cast<std::uintptr_t>(output) % route.destinationWidth == 0)
        {
            runPastCache(route, input, output, count);
        }
        else
        {
            route.run(input, output, count);
        }
        return;
    }
#endif
    convertPortably(from, source, to, destination, count);
}

void convertPortably(DataType from, void const* source, DataType to, void* destination, std::size_t count) noexcept
{
    findRoute<PortableLoops>(from, to).run(
        static_cast<std::byte const*>(source), static_cast<std::byte*>(destination), count);
}

} // namespace tensorhold
