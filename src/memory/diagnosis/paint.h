#pragma once

#include "device/driver.h"

#include <cstddef>
#include <optional>
#include <span>

namespace tensorhold::checking
{

//! Memory that should hold one value throughout. No call harms a capture, or waits for work of the user's.
struct Paint
{
    std::span<std::byte> bytes;
    int device; //!< -1 if the host can reach it.
    std::byte value;

    //! In the order of `stream` on a GPU, and else at once.
    void queue(CUstream stream) const;
    //! Complete on return.
    void apply() const;
    //! The offset of the first byte with another value.
    [[nodiscard]] std::optional<std::size_t> findChange() const;
};

} // namespace tensorhold::checking
