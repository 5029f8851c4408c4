#include "core/fail.h"
#include "device/context.h"
#include "device/fence.h"
#include "runtime/elementText.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/memory/pointerInfo.h"
#include "tensorhold/tensor/iBuffer.h"
#include "tensorhold/tensor/iTensor.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <ostream>
#include <vector>

namespace tensorhold
{
namespace
{

constexpr int kMostPrintedAxes = 3;

//! The buffer's bytes where the host can read them: in place, or in `copy`.
std::byte const* readableBytes(IBuffer const& buffer, std::vector<std::byte>& copy)
{
    buffer.checkAccessible("printing");
    checkCommitted("printing", TensorRef::of(buffer));
    auto const* const data = static_cast<std::byte const*>(buffer.data());
    auto const memoryType = buffer.getMemoryType();
    if (buffer.getSize() == 0 || (memoryType != MemoryType::kGPU && memoryType != MemoryType::kUVM))
    {
        return data;
    }

    // A buffer does not know which streams write to it, so the whole device is waited for.
    auto const owner = getPointerInfo(data).device;
    auto const device = owner >= 0 ? owner : ensureContext();
    auto const fence = Fence::afterDevice(device);
    if (!fence)
    {
        fail("printing {} memory must wait for device {}, which is capturing a graph", buffer.getMemoryTypeName(),
            device);
    }
    fence->synchronize();
    if (memoryType == MemoryType::kUVM)
    {
        return data;
    }

    DeviceGuard const guard{device};
    CudaStream const stream;
    copy.resize(buffer.getSizeInBytes());
    Shape const bytes{1, {std::ssize(copy)}};
    tensorhold::copy(
        TensorRef::of(data, DataType::kUINT8, bytes), TensorRef::of(copy.data(), DataType::kUINT8, bytes), stream);
    return copy.data();
}

void writeBody(std::ostream& stream, Shape const& shape, IBuffer const& buffer, std::byte const* elements)
{
    auto const type = buffer.getDataType();
    auto const size = buffer.getSize();
    std::size_t next = 0;
    auto const writeList = [&](std::int64_t count)
    {
        stream << '(';
        for (std::int64_t item = 0; item < count && next < size; ++item)
        {
            stream << (item == 0 ? "" : ", ");
            writeElement(stream, type, elements, next++);
        }
        stream << ")\n";
    };

    if (shape.nbDims == 3 && shape.d[2] > 1)
    {
        for (std::int64_t i = 0; i < shape.d[0]; ++i)
        {
            for (std::int64_t j = 0; j < shape.d[1]; ++j)
            {
                stream << "i=" << i << " j=" << j << ": ";
                writeList(shape.d[2]);
            }
        }
    }
    else if (shape.nbDims >= 2 && shape.d[1] > 1)
    {
        for (std::int64_t i = 0; i < shape.d[0]; ++i)
        {
            stream << "i=" << i << ": ";
            writeList(shape.d[1]);
        }
    }
    else
    {
        writeList(shape.nbDims > 0 ? shape.d[0] : 0);
    }
}

std::ostream& write(std::ostream& stream, Shape const& shape, IBuffer const& buffer)
{
    auto const printsElements = shape.nbDims <= kMostPrintedAxes;
    std::vector<std::byte> copy;
    auto const* const elements = printsElements ? readableBytes(buffer, copy) : nullptr;
    stream << "shape: " << shape << "\nvals: \n";
    if (printsElements)
    {
        writeBody(stream, shape, buffer, elements);
    }
    else
    {
        stream << "Not printing elements for more than " << kMostPrintedAxes << " dims\n";
    }
    return stream.flush();
}

} // namespace

std::ostream& operator<<(std::ostream& stream, IBuffer const& buffer)
{
    return write(stream, Shape{1, {static_cast<std::int64_t>(buffer.getSize())}}, buffer);
}

std::ostream& operator<<(std::ostream& stream, ITensor const& tensor)
{
    return write(stream, tensor.getShape(), tensor);
}

} // namespace tensorhold
