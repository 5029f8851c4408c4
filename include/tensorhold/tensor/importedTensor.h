#pragma once

#include "tensorhold/tensor/iTensor.h"
#include "tensorhold/tensor/tensorRef.h"

#include <memory>
#include <utility>

namespace tensorhold
{

//! A tensor of another library or process, which lets go of it when the last copy of `owner` dies.
struct ImportedTensor
{
    TensorRef ref;
    std::shared_ptr<void const> owner;
    bool isReadOnly = false;

    //! Shares the ownership. A scalar gets the shape (1). Throws Error unless contiguous, or if read-only.
    [[nodiscard]] ITensor::SharedPtr toTensor() const
    {
        if (isReadOnly)
        {
            throw Error{"ImportedTensor::toTensor: the tensor is read-only; use toConstTensor"};
        }
        return constPointerCast(toConstTensor());
    }

    [[nodiscard]] ITensor::SharedConstPtr toConstTensor() const
    {
        if (!ref.isContiguous())
        {
            throw Error{"ImportedTensor: an ITensor is contiguous, and this tensor is not; copy from `ref` instead"};
        }
        auto const both = std::make_shared<std::pair<std::shared_ptr<void const>, ITensor::UniquePtr>>(
            owner, ITensor::wrap(ref.data, ref.type, ref.shape.nbDims != 0 ? ref.shape : Shape{1, {1}}));
        return {both, both->second.get()};
    }
};

} // namespace tensorhold
