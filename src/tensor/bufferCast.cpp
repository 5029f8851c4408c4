#include "tensorhold/tensor/bufferCast.h"

#include "core/fail.h"
#include "tensorhold/tensor/iBuffer.h"

#include <memory>
#include <string>
#include <typeinfo>

namespace tensorhold
{
namespace
{

//! A `std::bad_cast` that says which types met.
class WrongElementType : public std::bad_cast
{
public:
    explicit WrongElementType(std::string const& message)
        : mMessage{std::make_shared<std::string const>(message)}
    {
    }

    [[nodiscard]] char const* what() const noexcept override
    {
        return mMessage->c_str();
    }

private:
    std::shared_ptr<std::string const> mMessage; //!< Shared, so that a copy cannot throw.
};

//! The type with its sign flag folded in.
DataType withSign(BufferDataType type)
{
    if (type.isUnsigned() && type.getDataType() == DataType::kINT32)
    {
        return DataType::kUINT32;
    }
    if (type.isUnsigned() && type.getDataType() == DataType::kINT64)
    {
        return DataType::kUINT64;
    }
    return type.getDataType();
}

void checkType(DataType held, BufferDataType wanted)
{
    if (held != wanted && (wanted.isPointer() || held != withSign(wanted))) [[unlikely]]
    {
        fail<WrongElementType>("bufferCast: the buffer holds {}, not {}{}", getDataTypeInfo(held).name,
            getDataTypeInfo(withSign(wanted)).name, wanted.isPointer() ? "*" : "");
    }
}

} // namespace

void* detail::getTypedData(IBuffer& buffer, BufferDataType type)
{
    checkType(buffer.getDataType(), type);
    auto* const data = buffer.data();
    checkAwake("bufferCast", data);
    return data;
}

void const* detail::getTypedData(IBuffer const& buffer, BufferDataType type)
{
    checkType(buffer.getDataType(), type);
    auto const* const data = buffer.data();
    checkAwake("bufferCast", data);
    return data;
}

} // namespace tensorhold
