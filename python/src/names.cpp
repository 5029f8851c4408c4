//! Python's spellings of types, kinds of memory and shapes.

#include "bindings.h"
#include "tensorhold/core/byteSize.h"

#include <string_view>

namespace tensorhold::python
{
namespace
{

//! In the order of kDataTypes.
constexpr std::array<char const*, kDataTypes.size()> kTypeNames{"float32", "float16", "int8", "int32", "bool", "uint8",
    "float8_e4m3fn", "bfloat16", "int64", "int4", "float4_e2m1fn", "float8_e8m0fnu", "float64", "int16", "uint16",
    "uint32", "uint64", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn",
    "complex64", "complex128", "longdouble", "clongdouble"};
static_assert(kTypeNames.back() != nullptr);

//! In the order of MemoryType.
constexpr std::array kMemoryNames{"gpu", "cpu", "pinned", "managed", "pinned"};

} // namespace

DataType parseType(nb::handle type)
{
    auto const text = nb::str(type.is_type() ? nb::getattr(type, "__name__") : nb::borrow(type));
    std::string_view name{text.c_str()};
    name.remove_prefix(name.starts_with("torch.") ? name.find('.') + 1 : 0);
    if (auto const* const found = std::ranges::find(kTypeNames, name); found != kTypeNames.end())
    {
        return kDataTypes[found - kTypeNames.begin()].type;
    }
    std::string all;
    for (auto const* const known : kTypeNames)
    {
        all.append(all.empty() ? "" : ", ").append(known);
    }
    raise(PyExc_ValueError, "%R is not a dtype; the names are %s", type.ptr(), all.c_str());
}

char const* nameOf(DataType type)
{
    return kTypeNames[&getDataTypeInfo(type) - kDataTypes.data()];
}

MemoryType parseMemory(std::string const& memory)
{
    auto const* const found = std::ranges::find(kMemoryNames, memory);
    if (found == kMemoryNames.end())
    {
        raise(PyExc_ValueError, "memory is 'cpu', 'pinned', 'managed' or 'gpu', not '%s'", memory.c_str());
    }
    return static_cast<MemoryType>(found - kMemoryNames.begin());
}

char const* nameOf(MemoryType memory)
{
    return kMemoryNames[static_cast<std::size_t>(memory)];
}

std::int64_t parseInteger(nb::handle value)
{
    auto const result = PyNumber_AsSsize_t(value.ptr(), PyExc_OverflowError);
    if (result == -1 && PyErr_Occurred() != nullptr)
    {
        throw nb::python_error{};
    }
    return result;
}

std::size_t parseSize(nb::handle size, char const* what)
{
    if (nb::isinstance<nb::str>(size))
    {
        return raisingAs(PyExc_ValueError, [&] { return parseByteSize(nb::cast<std::string>(size)); });
    }
    auto const bytes = parseInteger(size);
    if (bytes < 0)
    {
        raise(PyExc_ValueError, "%s is a number of bytes or a size such as '2MiB', not %R", what, size.ptr());
    }
    return static_cast<std::size_t>(bytes);
}

std::chrono::milliseconds parseSeconds(double seconds)
{
    if (!(seconds > 0 && seconds <= 24 * 3600))
    {
        raise(PyExc_ValueError, "a timeout is above 0 seconds and at most a day, not %R", nb::float_(seconds).ptr());
    }
    return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>{seconds});
}

Shape parseShape(nb::handle shape)
{
    if (PySequence_Check(shape.ptr()) == 0)
    {
        return {1, {parseInteger(shape)}};
    }
    Shape result{};
    for (auto const extent : shape)
    {
        if (result.nbDims == Shape::MAX_DIMS)
        {
            raise(PyExc_ValueError, "a shape has at most %d axes, but %R has more", Shape::MAX_DIMS, shape.ptr());
        }
        result.d[result.nbDims++] = parseInteger(extent);
    }
    return result;
}

Shape parseExtents(nb::handle extents)
{
    auto const shape = parseShape(extents);
    if (std::any_of(shape.d, shape.d + shape.nbDims, [](auto extent) { return extent < 0; }))
    {
        raise(PyExc_ValueError, "shape %R has a negative extent", extents.ptr());
    }
    return shape;
}

nb::tuple toTuple(Shape const& shape, std::int64_t factor)
{
    nb::list items;
    for (int axis = 0; axis < shape.nbDims; ++axis)
    {
        // Only a stride that is never used, as of a unit axis, can overflow.
        std::int64_t value{};
        items.append(__builtin_mul_overflow(shape.d[axis], factor, &value) ? 0 : value);
    }
    return nb::tuple{items};
}

} // namespace tensorhold::python
