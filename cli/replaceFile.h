#pragma once

#include <string>
#include <string_view>

namespace tensorhold::cli
{

//! Gives the regular file at `path`, or the one that it links to, all of `content`, or throws and leaves it as it was.
void replaceFile(std::string const& path, std::string_view content);

} // namespace tensorhold::cli
