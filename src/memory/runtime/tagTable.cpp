#include "memory/runtime/tagTable.h"

#include "core/fail.h"
#include "core/forkSafeMutex.h"
#include "tensorhold/core/byteSize.h"

#include <array>
#include <cctype>
#include <map>

namespace tensorhold
{
namespace
{

constexpr std::size_t kLongestTagName = 128;

struct TagTable
{
    std::array<Tag, std::size_t{1} << kTagBits> tags;
    std::map<std::string_view, TagId> byName; //!< Under the mutex.
};

TagTable& tagTable()
{
    static auto& table = *new TagTable;
    return table;
}

//! U+0080 to U+009F, in UTF-8.
bool isC1Control(unsigned char first, unsigned char second)
{
    return first == 0xc2 && second >= 0x80 && second <= 0x9f;
}

void checkTagName(char const* operation, std::string_view name)
{
    if (name.empty() || name.size() > kLongestTagName)
    {
        fail("{}: a tag's name has 1 to {} bytes, not {}", operation, kLongestTagName, name.size());
    }
    if (std::ranges::any_of(name, [](unsigned char each) { return each < ' ' || each == '\x7f'; })
        || std::ranges::adjacent_find(name, isC1Control) != name.end())
    {
        fail("{}: the tag's name {:?} has a control character", operation, name);
    }
}

} // namespace

JointTally& Tag::jointTallyIn(MemoryType memory, int device)
{
    for (auto* link = &mPlaces;; link = &link->load()->next)
    {
        if (Place* none = nullptr; link->load() == nullptr)
        {
            std::unique_ptr<Place> made{new Place{memory, device}};
            if (link->compare_exchange_strong(none, made.get()))
            {
                static_cast<void>(made.release());
            }
        }
        if (auto& place = *link->load(); place.memory == memory && place.device == device)
        {
            return place.tally;
        }
    }
}

void Tag::addPeaks(std::optional<int> device, TagStats& stats) const
{
    for (auto const* place = mPlaces.load(); place != nullptr; place = place->next)
    {
        if (place->device < 0 || device.value_or(place->device) == place->device)
        {
            usageIn(stats, place->memory).peakBytes += place->tally.peakBytes;
        }
    }
}

TagUsage& usageIn(TagStats& stats, MemoryType memory) noexcept
{
    return memory == MemoryType::kGPU ? stats.gpu
        : memory == MemoryType::kCPU  ? stats.cpu
        : memory == MemoryType::kUVM  ? stats.managed
                                      : stats.pinned;
}

std::string Tag::describeLimit(std::size_t liveBytes) const
{
    auto const most = limit.load();
    return formatText("the tag {:?} has {} live, and its limit is {} bytes ({})", name, formatByteSize(liveBytes), most,
        formatByteSize(most));
}

Tag& tagOf(TagId tag) noexcept
{
    return tagTable().tags[tag];
}

TagId findTag(char const* operation, std::string_view name)
{
    checkTagName(operation, name);
    std::scoped_lock const guard{forkSafeMutex<TagTable>()};
    auto const found = tagTable().byName.find(name);
    if (found == tagTable().byName.end())
    {
        fail("{}: no tag {:?} has been opened", operation, name);
    }
    return found->second;
}

std::string describeTag(TagId tag)
{
    return tag != 0 ? formatText("{:?}", tagOf(tag).name) : "untagged";
}

TagId detail::openTag(std::string_view name, TagOptions const& options)
{
    checkTagName("tag", name);
    std::scoped_lock const guard{forkSafeMutex<TagTable>()};
    auto& table = tagTable();
    auto found = table.byName.find(name);
    if (found == table.byName.end())
    {
        auto const next = table.byName.size() + 1;
        if (next == table.tags.size())
        {
            fail("tag: {:?} is one too many, since a process has at most {} tags", name, next - 1);
        }
        found = table.byName.emplace(table.tags[next].name = name, static_cast<TagId>(next)).first;
        gLastTag = found->second;
    }
    auto& tag = table.tags[found->second];
    gHasSleepableTag = gHasSleepableTag || options.isSleepable;
    tag.isSleepable = tag.isSleepable || options.isSleepable;
    tag.limit = options.limit.value_or(tag.limit);
    return found->second;
}

TagId detail::exchangeTag(TagId tag) noexcept
{
    return std::exchange(gLabel.tag, tag);
}

void detail::setTagSource(TagId (*source)() noexcept) noexcept
{
    gTagSource = source;
}

bool detail::isUnderSleepableTag() noexcept
{
    return gHasSleepableTag && tagOf(currentTagLabel().tag).isSleepable;
}

} // namespace tensorhold
