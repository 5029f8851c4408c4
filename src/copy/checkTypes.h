#pragma once

#include "copy/convert/hostConvert.h"
#include "core/fail.h"
#include "tensorhold/copy/copy.h"

namespace tensorhold
{

//! Throws Error unless the types are equal, or may and can be converted.
inline void checkTypes(char const* operation, DataType source, DataType destination, Conversion conversion)
{
    if (source == destination)
    {
        return;
    }
    if (bool const isPossible = canConvert(source, destination); !isPossible || conversion != Conversion::kALLOWED)
    {
        fail("{}: the source is {}, but the destination is {}; {}", operation, getDataTypeInfo(source).name,
            getDataTypeInfo(destination).name,
            isPossible ? "pass Conversion::kALLOWED to convert"
                       : "only double, float, half, bfloat16, fp8 and fp8_e5m2 convert into each other, and the "
                         "integer types");
    }
}

} // namespace tensorhold
