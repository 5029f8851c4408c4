#pragma once

namespace tensorhold
{

//! An NVTX range in the domain "tensorhold", for a scope. Costs a few nanoseconds unless a profiler is attached.
class ProfilerRange
{
public:
    explicit ProfilerRange(char const* name) noexcept;
    ProfilerRange(ProfilerRange const&) = delete;
    ProfilerRange& operator=(ProfilerRange const&) = delete;
    ~ProfilerRange();
};

} // namespace tensorhold
