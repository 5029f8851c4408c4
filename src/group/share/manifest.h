#pragma once

#include "group/sharedRange.h"
#include "tensorhold/tensor/tensorRef.h"

#include <string>
#include <vector>

namespace tensorhold::detail::sharing
{

//! What a ticket stands for: its tensors, and the pages under them, each listed once.
struct Manifest
{
    struct Place
    {
        bool isOnGpu;
        Uuid gpu;
    };

    //! A stretch of the exporter's addresses: a region of a pool, or a shareable allocation.
    struct Stretch
    {
        Place place;
        bool isPooled;
        std::uint64_t begin; //!< Only tells the stretches apart.
        std::uint64_t bytes;
    };

    struct PageEntry
    {
        std::uint64_t stretch;
        std::uint64_t offset; //!< In the stretch.
        std::uint64_t bytes;
        std::uint64_t serial; //!< That of its LentPage, or 0 outside a pool.
    };

    struct TensorEntry
    {
        Place place;
        DataType type;
        bool isReadOnly;
        bool hasElements;
        Shape shape;
        Shape strides;
        // A tensor without elements has neither of these.
        std::uint64_t stretch;
        std::uint64_t offset; //!< Of its first element in the stretch.
    };

    std::vector<Stretch> stretches;
    std::vector<PageEntry> pages; //!< In the order of their stretches and offsets.
    std::vector<TensorEntry> tensors;
    std::vector<std::string> names; //!< One for each tensor.

    [[nodiscard]] std::string encode() const;
    [[nodiscard]] static Manifest decode(std::string_view bytes);
};

} // namespace tensorhold::detail::sharing
