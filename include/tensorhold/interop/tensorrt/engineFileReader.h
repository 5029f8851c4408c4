#pragma once

#include "tensorhold/core/log.h"
#include "tensorhold/interop/tensorrt/types.h"
#include "tensorhold/io/rawFile.h"

//! \file
//! It is empty before TensorRT 10.7, which brought IStreamReaderV2.

#if NV_TENSORRT_MAJOR > 10 || NV_TENSORRT_MINOR >= 7

namespace tensorhold::tensorrt
{

//! For `deserializeCudaEngine`. The weights go from the file to the GPU through Tensorhold's loader, and the file is
//! never whole in host memory. A failed read is logged with its cause.
class EngineFileReader final : public nvinfer1::IStreamReaderV2
{
public:
    //! Throws Error if the file cannot be opened.
    explicit EngineFileReader(std::string const& path, LoadOptions options = {})
        : mFile{path}
        , mOptions{std::move(options)}
    {
    }

    std::int64_t read(void* destination, std::int64_t nbBytes, cudaStream_t stream) noexcept override
    {
        std::int64_t result = -1;
        if (auto const bytes = std::min(nbBytes, getSize() - mPosition); bytes >= 0)
        {
            detail::logFailure(
                [&]
                {
                    mFile.read(static_cast<std::size_t>(mPosition), static_cast<std::size_t>(bytes), destination,
                        stream, mOptions);
                    mPosition += bytes;
                    result = bytes;
                });
        }
        return result;
    }

    //! False for a place outside the file.
    bool seek(std::int64_t offset, nvinfer1::SeekPosition where) noexcept override
    {
        auto const origin = where == nvinfer1::SeekPosition::kSET ? 0
            : where == nvinfer1::SeekPosition::kCUR               ? mPosition
                                                                  : getSize();
        bool const isInside = offset >= -origin && offset <= getSize() - origin;
        mPosition = isInside ? origin + offset : mPosition;
        return isInside;
    }

private:
    [[nodiscard]] std::int64_t getSize() const noexcept
    {
        return static_cast<std::int64_t>(mFile.getSize());
    }

    RawFile mFile;
    LoadOptions mOptions;
    std::int64_t mPosition{};
};

} // namespace tensorhold::tensorrt

#endif
