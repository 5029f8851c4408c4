#include "copy/streaming/groupLayout.h"

#include "core/fail.h"
#include "core/sizeMath.h"
#include "tensor/refLayout.h"
#include "tensorhold/tensor/iBuffer.h"

namespace tensorhold::streaming
{

GroupLayout::GroupLayout(std::span<WeightGroup const> groups)
{
    constexpr std::size_t kLargestGroup = std::size_t{1} << 40;
    for (auto const& group : groups)
    {
        auto& laidOut = tensors.emplace_back();
        std::size_t end = 0;
        for (auto ref : group.tensors)
        {
            if (ref.data == nullptr)
            {
                ref.strides = {ref.shape.nbDims, {}};
            }
            ref.data = this;
            auto const bytes = detail::toBytes(ref.getSize(), ref.type);
            if (bytes > kLargestGroup - end)
            {
                fail("WeightStreamer: group {} is too large; a group can have at most 1 TiB", sizes.size());
            }
            setRowMajor(ref);
            laidOut.push_back({ref, end});
            end += roundUp(bytes, WeightStreamer::kAlignment);
        }
        sizes.push_back(std::max(end, WeightStreamer::kAlignment));
        slots.push_back(group.slot);
    }
}

std::vector<Demand> GroupLayout::listDemands(std::size_t granularity) const
{
    std::vector<Demand> demands;
    for (std::size_t group = 0; group < sizes.size(); ++group)
    {
        demands.push_back({roundUp(sizes[group], granularity), slots[group]});
    }
    return demands;
}

} // namespace tensorhold::streaming
