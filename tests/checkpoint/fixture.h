#pragma once

#include "io/scratchFolder.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "tensorhold/tensorhold.h"

#include <numeric>
#include <set>

namespace tensorhold::test
{

using Values = std::vector<std::int32_t>;

inline constexpr std::array kMemories{MemoryType::kCPU, MemoryType::kPINNED, MemoryType::kUVM, MemoryType::kGPU};

inline Values countFrom(std::int32_t first, std::size_t count)
{
    Values values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

inline TensorRef refOf(Values const& values, Shape const& shape)
{
    return TensorRef::of(values.data(), DataType::kINT32, shape);
}

class CheckpointFixture : public testing::Test
{
protected:
    //! Saves one tensor, "w", whose elements count from 0.
    [[nodiscard]] Checkpoint saveCounting(Shape const& shape) const
    {
        auto const values = countFrom(0, ITensor::volumeNonNegative(shape));
        return Checkpoint{saveSafetensors(std::array{NamedTensor{"w", refOf(values, shape)}}, mPath)};
    }

    //! In row-major order, as 32-bit integers.
    [[nodiscard]] Values read(TensorRef const& tensor) const
    {
        Values values(tensor.getSize());
        copy(tensor, refOf(values, tensor.shape), mManager.getStream(), Conversion::kALLOWED);
        return values;
    }

    [[nodiscard]] Values read(ITensor const& tensor) const
    {
        return read(TensorRef::of(tensor));
    }

    [[nodiscard]] std::set<std::string> listFiles() const
    {
        std::set<std::string> names;
        for (auto const& entry : std::filesystem::directory_iterator{mFolder.path()})
        {
            names.insert(entry.path().filename());
        }
        return names;
    }

    ScratchFolder const mFolder;
    std::string const mPath = mFolder.path("model.safetensors");
    BufferManager const mManager;
};

} // namespace tensorhold::test
