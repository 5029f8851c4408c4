#pragma once

namespace tensorhold::standin
{

//! Refuses unless `image` is a fatbin with code that a GPU of the stand-in's compute capability can run.
void needUsableCode(void const* image);

} // namespace tensorhold::standin
