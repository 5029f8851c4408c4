#pragma once

#include "io/pendingSave.h"

#include <functional>

// The order in which a save's files take the place of the earlier checkpoint, so that its path opens a whole one at
// every moment. The files must have been closed.

namespace tensorhold::io
{

//! Gives the save's one file its path.
void publishFile(PendingSave& save);

//! Publishes the save's files as shards. `makeIndexText` is given their names.
void publishShards(
    PendingSave& save, std::function<std::string(std::vector<std::string> const& names)> const& makeIndexText);

} // namespace tensorhold::io
