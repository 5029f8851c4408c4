#pragma once

#include <cstddef>
#include <string_view>

namespace tensorhold
{

//! A share of the pinned limit for memory that is about to be pinned. It is given back unless committed.
class PinnedClaim
{
public:
    //! At the limit it asks Pressure for room, and then throws OutOfMemory, naming `operation`.
    PinnedClaim(std::size_t bytes, std::string_view operation);
    PinnedClaim(PinnedClaim const&) = delete;
    PinnedClaim& operator=(PinnedClaim const&) = delete;
    ~PinnedClaim();

    //! Counts the bytes as pinned, until countUnpinned.
    void commit() noexcept;

private:
    std::size_t mBytes;
};

void countUnpinned(std::size_t bytes) noexcept;

} // namespace tensorhold
