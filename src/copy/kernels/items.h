#pragma once

#include "copy/convert/element.h"
#include "copy/kernels/access.h"
#include "copy/kernels/arguments.h"

// The kernels in which each thread works alone. A grid of any size covers all the items.

namespace tensorhold::kernels
{

//! Calls `read(source)` for several items, and then `write(destination, value)` for each.
template <typename Locator, typename Read, typename Write>
TENSORHOLD_HOST_DEVICE void forItems(Locator const& items, Thread thread, Read const& read, Write const& write)
{
    for (auto first = thread.block * kItemsPerBlock + thread.index; first < items.count;
         first += thread.blocks * kItemsPerBlock)
    {
        // NOLINTBEGIN(modernize-avoid-c-arrays)
        decltype(read(nullptr)) values[kItemsPerThread]{};
        std::byte* destinations[kItemsPerThread]{};
        // NOLINTEND(modernize-avoid-c-arrays)
        TENSORHOLD_UNROLL
        for (std::uint32_t step = 0; step < kItemsPerThread; ++step)
        {
            if (auto const item = first + step * kThreads; item < items.count)
            {
                auto const ends = items.locate(item);
                values[step] = read(ends.source);
                destinations[step] = ends.destination;
            }
        }
        TENSORHOLD_UNROLL
        for (std::uint32_t step = 0; step < kItemsPerThread; ++step)
        {
            if (first + step * kThreads < items.count)
            {
                write(destinations[step], values[step]);
            }
        }
    }
}

template <typename Locator>
TENSORHOLD_HOST_DEVICE void moveWords(Locator const& items, std::uint32_t wordBytes, Thread thread)
{
    withSize<kWidestWord>(wordBytes,
        [&](auto size)
        {
            using Value = Word<decltype(size)::value>;
            forItems(
                items, thread, [](std::byte const* source) { return load<Value>(source); },
                [](std::byte* destination, Value const& value) { store(destination, value); });
        });
}

TENSORHOLD_HOST_DEVICE void run(WordArguments const& arguments, Thread thread)
{
    moveWords(arguments.walk, arguments.wordBytes, thread);
}

template <std::size_t kCapacity>
TENSORHOLD_HOST_DEVICE void run(BlockArguments<kCapacity> const& arguments, Thread thread)
{
    moveWords(arguments, arguments.wordBytes, thread);
}

struct PatternLocator
{
    FillArguments const& arguments;
    std::uint32_t count;

    TENSORHOLD_HOST_DEVICE Ends locate(std::uint32_t item) const
    {
        auto* const destination = arguments.walk.locate(item).destination;
        auto const offset = arguments.walk.axes[0].extent.split(item) * arguments.wordBytes;
        return {arguments.pattern.bytes + offset % FillPattern::kBytes, destination};
    }
};

TENSORHOLD_HOST_DEVICE void run(FillArguments const& arguments, Thread thread)
{
    moveWords(PatternLocator{arguments, arguments.walk.count}, arguments.wordBytes, thread);
}

template <typename Value, typename To, typename From, std::size_t kCount>
TENSORHOLD_HOST_DEVICE Vector<To, kCount> convertAs(ConvertArguments const& arguments, Vector<From, kCount> const& from)
{
    Vector<Value, kCount> values{};
    element::withCodec<Value>(arguments.sourceType,
        [&](auto codec)
        {
            using Codec = decltype(codec);
            if constexpr (kCount == 1 || sizeof(typename Codec::Bits) == sizeof(From))
            {
                TENSORHOLD_UNROLL
                for (std::size_t index = 0; index < kCount; ++index)
                {
                    values.at[index] = Codec::decode(static_cast<typename Codec::Bits>(from.at[index]));
                }
            }
        });
    Vector<To, kCount> to{};
    element::withCodec<Value>(arguments.destinationType,
        [&](auto codec)
        {
            using Codec = decltype(codec);
            if constexpr (kCount == 1 || sizeof(typename Codec::Bits) == sizeof(To))
            {
                TENSORHOLD_UNROLL
                for (std::size_t index = 0; index < kCount; ++index)
                {
                    to.at[index] = static_cast<Unsigned<sizeof(typename Codec::Bits)>>(Codec::encode(values.at[index]));
                }
            }
        });
    return to;
}

//! A single element is held in the low bits of a wider one.
template <typename To, typename From, std::size_t kCount>
TENSORHOLD_HOST_DEVICE Vector<To, kCount> convert(ConvertArguments const& arguments, Vector<From, kCount> const& from)
{
    return arguments.isFloating ? convertAs<float, To>(arguments, from) : convertAs<std::int64_t, To>(arguments, from);
}

TENSORHOLD_HOST_DEVICE void convertSingly(ConvertArguments const& arguments, Thread thread)
{
    using Single = Vector<std::uint64_t, 1>;
    auto const read = [&](std::byte const* source)
    {
        Single value{};
        if (reinterpret_cast<std::uintptr_t>(source) & (arguments.sourceBytes - 1))
        {
            TENSORHOLD_NO_UNROLL
            for (std::uint32_t byte = 0; byte < arguments.sourceBytes; ++byte)
            {
                value.at[0] |= std::uint64_t{load<std::uint8_t>(source + byte)} << (8 * byte);
            }
            return value;
        }
        withSize<8>(
            arguments.sourceBytes, [&](auto size) { value.at[0] = load<Unsigned<decltype(size)::value>>(source); });
        return value;
    };
    auto const write = [&](std::byte* destination, Single value)
    {
        auto const bits = convert<std::uint64_t>(arguments, value).at[0];
        if (reinterpret_cast<std::uintptr_t>(destination) & (arguments.destinationBytes - 1))
        {
            TENSORHOLD_NO_UNROLL
            for (std::uint32_t byte = 0; byte < arguments.destinationBytes; ++byte)
            {
                store(destination + byte, static_cast<std::uint8_t>(bits >> (8 * byte)));
            }
            return;
        }
        withSize<8>(arguments.destinationBytes,
            [&](auto size) { store(destination, static_cast<Unsigned<decltype(size)::value>>(bits)); });
    };
    forItems(arguments.walk, thread, read, write);
}

TENSORHOLD_HOST_DEVICE void run(ConvertArguments const& arguments, Thread thread)
{
    if (!arguments.isVectorised)
    {
        convertSingly(arguments, thread);
        return;
    }
    withSize<8>(arguments.sourceBytes,
        [&](auto sourceSize)
        {
            using From = Vector<Unsigned<decltype(sourceSize)::value>, ConvertArguments::kConvertedTogether>;
            forItems(
                arguments.walk, thread, [](std::byte const* source) { return load<From>(source); },
                [&](std::byte* destination, From const& from)
                {
                    withSize<8>(arguments.destinationBytes,
                        [&](auto size)
                        { store(destination, convert<Unsigned<decltype(size)::value>>(arguments, from)); });
                });
        });
}

} // namespace tensorhold::kernels
