//! Gives Python's ctypes a converting `copy`.

#include "tensorhold/copy/copy.h"
#include "tensorhold/tensor/genericBuffer.h"

#include <exception>
#include <string>

using namespace tensorhold;

//! Converts one host array into another, on the GPU if `onGpu`. Returns null, or the text of the error.
extern "C" char const* convertArray(
    DataType from, void const* source, DataType to, void* destination, std::int64_t count, bool onGpu)
{
    try
    {
        auto const input = TensorRef::of(source, from, {1, {count}});
        auto const output = TensorRef::of(destination, to, {1, {count}});
        if (!onGpu)
        {
            copy(input, output, {}, Conversion::kALLOWED);
            return nullptr;
        }
        StaticDeviceBuffer const before{input.getSize(), from};
        StaticDeviceBuffer const after{input.getSize(), to};
        copy(input, TensorRef::of(before));
        copy(TensorRef::of(before), TensorRef::of(after), {}, Conversion::kALLOWED);
        copy(TensorRef::of(after), output);
        return nullptr;
    }
    catch (std::exception const& error)
    {
        thread_local std::string text;
        text = error.what();
        return text.c_str();
    }
}
