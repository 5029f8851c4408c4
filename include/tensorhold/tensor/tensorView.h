#pragma once

#include "tensorhold/detail/core/export.h"
#include "tensorhold/tensor/bufferView.h"
#include "tensorhold/tensor/iTensor.h"

#include <cstddef>

namespace tensorhold
{

//! A BufferView with a shape of its own.
class TENSORHOLD_API TensorView : public virtual ITensor, public BufferView
{
public:
    using Base = BufferView;

    //! `size` rows of axis 0, from `offset`. Throws `std::out_of_range` if they pass its end.
    TensorView(ViewParent<ITensor>&& tensor, std::size_t offset, std::size_t size);
    //! Checks the range of elements as BufferView does, then reshapes.
    TensorView(ViewParent<IBuffer>&& buffer, std::size_t offset, std::size_t size, Dims const& shape);

    [[nodiscard]] Shape const& getShape() const override
    {
        return mShape;
    }

    //! Throws Error, and changes nothing, if the volume is above the capacity.
    void reshape(Shape const& shape) override;
    void resize(std::size_t size) override;
    //! Also makes the rank 0.
    void release() override;

private:
    struct Rows;

    TensorView(ViewParent<ITensor>&& tensor, Rows const& rows);

    Shape mShape;
};

} // namespace tensorhold
