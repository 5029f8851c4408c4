#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/iTensor.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

namespace tensorhold
{

//! Sends an engine's small inputs to the GPU in one transfer for each step. Not thread-safe.
//!
//! Each input has a host tensor and a GPU tensor, whose addresses never change. Both start as zeros. A host tensor
//! keeps its values from one step to the next.
class TENSORHOLD_API InputStager
{
public:
    struct Input
    {
        Shape shape;
        DataType type;
    };

    static constexpr std::size_t kDefaultStepsAhead = 16;

    //! An upload waits only while `stepsAhead` earlier ones are still queued. Pins that many times the inputs' size.
    InputStager(std::vector<Input> const& inputs, std::shared_ptr<CudaStream> stream,
        std::size_t stepsAhead = kDefaultStepsAhead);
    InputStager(InputStager&& other) noexcept;
    InputStager& operator=(InputStager&& other) noexcept;
    //! Waits for the queued uploads.
    ~InputStager();

    //! Both throw `std::out_of_range` for an index past the inputs. The tensors live as long as the stager. They may
    //! be reshaped within their capacity, which changes nothing about an upload.
    [[nodiscard]] ITensor& onHost(std::size_t index);
    [[nodiscard]] ITensor& onGpu(std::size_t index);

    //! Queues a transfer of all host tensors, as they are now. They may be written again at once. Throws Error while
    //! the stream is capturing, since a graph would repeat one step's values: upload before each launch instead.
    void upload();

private:
    class Impl;

    [[nodiscard]] Impl& getImpl(char const* operation, std::optional<std::size_t> index);

    std::unique_ptr<Impl> mImpl;
};

} // namespace tensorhold
