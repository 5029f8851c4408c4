#include "tensorhold/core/shape.h"

#include "core/shapeText.h"

#include <ostream>

namespace tensorhold
{

std::string formatShape(Shape const& shape)
{
    if (shape.nbDims < 0 || shape.nbDims > Shape::MAX_DIMS)
    {
        return "invalid";
    }
    std::string text = "(";
    for (std::int32_t axis = 0; axis < shape.nbDims; ++axis)
    {
        text += axis == 0 ? "" : ", ";
        text += std::to_string(shape.d[axis]);
    }
    return text + ")";
}

std::ostream& operator<<(std::ostream& stream, Shape const& shape)
{
    return stream << formatShape(shape);
}

} // namespace tensorhold
