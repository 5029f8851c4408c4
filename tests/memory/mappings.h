#pragma once

#include "tensorhold/core/byteSize.h"

#include <fstream>
#include <string>

namespace tensorhold::test
{

//! The bytes of this process's mappings that have `flag` among their VmFlags in /proc/self/smaps.
inline std::size_t mappedBytesWith(std::string const& flag)
{
    std::size_t total = 0;
    std::size_t size = 0;
    std::ifstream file{"/proc/self/smaps"};
    for (std::string line; std::getline(file, line);)
    {
        size = line.starts_with("Size:") ? std::stoull(line.substr(5)) * kKiB : size;
        total += line.starts_with("VmFlags:") && line.find(" " + flag) != std::string::npos ? size : 0;
    }
    return total;
}

} // namespace tensorhold::test
