#pragma once

#include "standin/queue.h"

namespace tensorhold::standin
{

class UserObject;

struct Graph
{
    std::vector<Work> nodes; //!< In the order of their capture, which respects every dependency.
    std::vector<std::shared_ptr<UserObject>> objects;
};

[[nodiscard]] CUgraph createGraph();
[[nodiscard]] Graph& graphOf(CUgraph handle);
void destroyGraph(CUgraph handle);

} // namespace tensorhold::standin
