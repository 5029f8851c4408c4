#include "tensorhold/core/dataType.h"

#include "core/fail.h"

namespace tensorhold::detail
{

void failUnknownDataType(DataType type)
{
    fail("DataType: {} is not an element type; the values are 0 to {} and {} to {}", static_cast<int>(type),
        static_cast<int>(DataType::kE8M0), static_cast<int>(DataType::kDOUBLE),
        static_cast<int>(kDataTypes.back().type));
}

void failPackedDataType(DataType type)
{
    auto const& info = getDataTypeInfo(type);
    fail("getDTypeSize: an element of {} has {} bits, less than a byte; use getDTypeSizeInBits", info.name, info.bits);
}

} // namespace tensorhold::detail
