#pragma once

namespace tensorhold
{

//! Has trimPinned call `trim`, for a holder of idle pinned memory in a later layer. It may be called on any thread that
//! pins memory, so it must take no lock that is held meanwhile.
void addPinnedTrimmer(void (*trim)());

} // namespace tensorhold
