#include "lifetime/retireList.h"

#include "internal/fixtures.h"

namespace tensorhold::detail::pool
{
namespace
{

std::set<int> itemsOf(RetireList<int>::Entries const& entries)
{
    std::set<int> items;
    std::ranges::for_each(entries, [&items](auto const& entry) { items.insert(entry.item); });
    return items;
}

TEST(RetireList, AgreesWithANaiveModel)
{
    std::mt19937 random{1};
    std::array<std::shared_ptr<HoldToken>, 8> holds;
    std::map<int, std::array<std::weak_ptr<HoldToken>, 2>> model;
    RetireList<int> list;
    DeviceFences deviceFences;
    for (int item = 0; item < 1000; ++item)
    {
        holds[random() % holds.size()] = random() % 2 == 0 ? std::make_shared<HoldToken>() : nullptr;
        auto const& own = model[item] = {holds[random() % holds.size()], holds[random() % holds.size()]};
        list.add(item, setOf({{.hold = own[0]}, {.hold = own[1]}}));
        std::set<int> over;
        std::erase_if(model,
            [&over](auto const& entry)
            { return entry.second[0].expired() && entry.second[1].expired() && over.insert(entry.first).second; });
        ASSERT_EQ(itemsOf(list.takeFinished(deviceFences)), over);
        list.validate();
    }
}

TEST(RetireList, GivesEachEntryItsTurnBehindABacklog)
{
    BlockedStream const busy;
    RetireList<int> list;
    list.add(1, setOf({useBy(busy)}));
    list.add(2, {});
    DeviceFences deviceFences;
    EXPECT_TRUE(list.takeFinished(deviceFences, 1).empty());
    EXPECT_EQ(itemsOf(list.takeFinished(deviceFences, 1)), std::set{2});
}

TEST(RetireList, FindsAnOlderEntryThatAShortLookHasMovedBehindANewerOne)
{
    BlockedStream busy;
    RetireList<int> list;
    DeviceFences deviceFences;
    list.add(1, setOf({useBy(busy)}));
    auto const older = list.listFences(deviceFences).at(0);
    test::StreamGate const laterWork{busy};
    list.add(2, setOf({useBy(busy)}));
    EXPECT_TRUE(list.takeFinished(deviceFences, 1).empty());
    busy.release();
    older->synchronize();
    EXPECT_EQ(itemsOf(list.takeFinished(deviceFences)), std::set{1});
}

TEST(RetireList, TakesNothingIfAPollFails)
{
    SKIP_UNLESS_STAND_IN("it injects a fault");
    BlockedStream const busy;
    RetireList<int> list;
    list.add(1, {});
    list.add(2, setOf({useBy(busy)}));
    DeviceFences deviceFences;
    test::InjectedFault const fault{1, "cuEventQuery"};
    EXPECT_THROW_WITH(list.takeFinished(deviceFences), Error, "cuEventQuery");
    EXPECT_EQ(itemsOf(list.takeWaiting()), (std::set{1, 2}));
}

TEST(RetireList, ValidateFindsAHeldEntryThatIsNotParked)
{
    RetireList<int> list;
    auto const hold = std::make_shared<HoldToken>();
    list.add(1, {})->uses.add({.hold = hold});
    EXPECT_THROW_WITH(list.validate(), Error, "is parked");
}

} // namespace
} // namespace tensorhold::detail::pool
