#pragma once

#include "tensorhold/core/memoryType.h"
#include "tensorhold/memory/devicePool.h"

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace tensorhold::cli
{

//! Prints what this machine offers, and what to do about anything missing.
void doctor();

//! Becomes the program that checks a group of MPI ranks, or throws Error.
[[noreturn]] void doctorGroup();

struct ReplayOptions
{
    std::vector<std::string> traces;
    std::optional<PageKind> pages; //!< If absent, the GPU's where there is one.
    std::optional<std::size_t> limit;
    bool json{};
};

//! Replays each trace on a fresh pool. A trace that fails is reported and the rest still run. True if none failed.
[[nodiscard]] bool replay(ReplayOptions const& options);

//! Draws a trace as one HTML page. If it throws, an earlier file at `output` is as it was.
void report(std::string const& path, std::string const& output);

//! Lists a checkpoint's metadata and tensors.
void inspect(std::string const& path, bool json);

inline std::vector<std::pair<std::string, MemoryType>> const kMemoryNames{{"gpu", MemoryType::kGPU},
    {"cpu", MemoryType::kCPU}, {"pinned", MemoryType::kPINNED}, {"managed", MemoryType::kUVM}};

struct LoadCommand
{
    std::string path;
    std::optional<MemoryType> memory; //!< If absent, the GPU's where there is one.
    bool directIo{};
    bool json{};
};

//! Loads all of a checkpoint, and reports the time and the host's memory.
void load(LoadCommand const& command);

} // namespace tensorhold::cli
