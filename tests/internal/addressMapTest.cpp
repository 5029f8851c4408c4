#include "memory/runtime/addressMap.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

TEST(AddressMap, AgreesWithANaiveModel)
{
    std::mt19937 random{2};
    AddressMap<int> map;
    std::map<Address, std::pair<Range, int>> model;
    for (int step = 0; step < 2000; ++step)
    {
        auto const range = drawRange(random, 100);
        auto const overlaps = [range](auto const& entry) { return entry.second.first.overlaps(range); };
        auto const lowest = std::ranges::find_if(model, overlaps);
        auto const valueOf = [](auto const* entry) { return entry != nullptr ? entry->value : -1; };
        ASSERT_EQ(valueOf(map.findOverlap(range)), lowest != model.end() ? lowest->second.second : -1);
        bool const isInside = lowest != model.end() && lowest->first <= range.begin;
        ASSERT_EQ(valueOf(map.find(range.begin)), isInside ? lowest->second.second : -1);
        if (random() % 2 == 0)
        {
            std::erase_if(model, overlaps);
            model[range.begin] = {range, step};
            map.insert(range, step);
        }
        else
        {
            ASSERT_EQ(map.extract(range.begin).has_value(), model.erase(range.begin) == 1);
        }
        ASSERT_EQ(map.size(), model.size());
        map.validate();
    }
    map.insert({200, 200}, 0);
    EXPECT_THROW_WITH(map.validate(), Error, "not empty");
}

} // namespace
} // namespace tensorhold::detail::pool
