#pragma once

#include "copy/streaming/budgetPlan.h"
#include "tensorhold/copy/weightStreamer.h"

namespace tensorhold::streaming
{

//! Where the tensors lie in their groups.
struct GroupLayout
{
    struct Tensor
    {
        TensorRef ref; //!< Row-major, with a `data` that only stands in.
        std::size_t offset{};
    };

    //! Throws Error for a tensor that is not valid, and for a group of more than 1 TiB.
    explicit GroupLayout(std::span<WeightGroup const> groups);

    [[nodiscard]] std::vector<Demand> listDemands(std::size_t granularity) const;

    std::vector<std::vector<Tensor>> tensors;
    std::vector<std::size_t> sizes; //!< Not 0.
    std::vector<std::size_t> slots;
};

} // namespace tensorhold::streaming
