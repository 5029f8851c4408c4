#pragma once

#include "memory/tags/tagTable.h"

#include <cstddef>
#include <cstdint>

// The process's allocation log. Thread-safe.

namespace tensorhold::recording
{

enum class Action : std::uint8_t
{
    kALLOCATE,
    kFREE,
    kFAILURE
};

struct Row
{
    Action action{};
    std::uintptr_t address{};
    std::size_t bytes{};
    void const* stream{};
    TagId tag{};
    std::ptrdiff_t reservedChange{}; //!< Of the caller's pool, since its last row.
};

//! Under the pool's lock, so that the rows of one address are in order. A failure is logged, and ends the log.
void write(Row const& row) noexcept;

//! Starts the log that `TENSORHOLD_TRACE` names, unless that was done before.
void startFromEnvironment();

[[nodiscard]] bool isOn() noexcept;

} // namespace tensorhold::recording
