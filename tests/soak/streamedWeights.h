#pragma once

#include "soak/modelPair.h"

namespace tensorhold::test
{

//! The name under which the graphs of `streamWeights` are counted.
inline constexpr char const* kStreamedByAGraph = "streamed by a graph";

//! The life of a WeightStreamer on the process's pool, whose memory other threads may take meanwhile. Its groups are
//! read, written and rearranged at random. Throws std::runtime_error for a wrong byte.
void streamWeights(std::mt19937& random, CudaStream const& stream, ModelPair::Counts& counts);

} // namespace tensorhold::test
