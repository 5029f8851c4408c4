#pragma once

#include "memory/runtime/pressure.h"

#include <memory>
#include <vector>

namespace tensorhold::streaming
{

//! Lets allocations that run out of memory call a relief of the stage kWEIGHTS, for as long as this object exists.
class MemoryOffer
{
public:
    explicit MemoryOffer(Pressure::Relief relief);
    MemoryOffer(MemoryOffer const&) = delete;
    MemoryOffer& operator=(MemoryOffer const&) = delete;
    //! Waits for the calls that other threads are making, so that what the relief uses may end next.
    ~MemoryOffer();

private:
    struct Entry;

    [[nodiscard]] static std::vector<std::shared_ptr<Entry>>& getEntries();
    static bool askAll(Shortage const& shortage);

    std::shared_ptr<Entry> mEntry;
};

} // namespace tensorhold::streaming
