#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace tensorhold
{

//! A share of the pinned limit for memory that is about to be pinned. It is given back unless committed.
class PinnedClaim
{
public:
    //! Trims if that can help, and else throws OutOfMemory, naming `operation`.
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

//! Has trimPinned call `trim`, for a holder of idle pinned memory in a later layer. It may be called on any thread that
//! pins memory, so it must take no lock that is held meanwhile.
void addPinnedTrimmer(std::function<void()> trim);

} // namespace tensorhold
