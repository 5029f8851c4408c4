// A safetensors file holds a little-endian 64-bit length, that many bytes of JSON, and then the data.

#include "core/fail.h"
#include "core/shapeText.h"
#include "io/formats/header.h"
#include "io/formats/json.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_set>
#include <utility>

namespace tensorhold::io
{
namespace
{

static_assert(std::endian::native == std::endian::little);

using Kind = JsonEvent::Kind;

constexpr std::size_t kLengthBytes = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

DataType parseType(std::string_view name)
{
    auto const* const found = std::ranges::find_if(kDataTypes,
        [name](DataTypeInfo const& info) { return info.safetensorsName != nullptr && info.safetensorsName == name; });
    if (found == kDataTypes.end())
    {
        fail("its dtype {} is unknown", quote(name));
    }
    return found->type;
}

//! Collects one tensor's JSON object from the parser's events. Unknown fields are ignored.
struct Entry
{
    std::optional<DataType> type;
    std::optional<Shape> shape;
    std::optional<std::vector<std::uint64_t>> range;

    void add(JsonEvent const& event)
    {
        auto const& field = event.path[1];
        if (event.kind == Kind::kEND || (field != "dtype" && field != "shape" && field != "data_offsets"))
        {
            return;
        }
        bool const isItem = event.path.size() > 2;
        if (event.kind != (isItem ? Kind::kCOUNT : field == "dtype" ? Kind::kSTRING : Kind::kARRAY))
        {
            fail("its {} is not {}", field,
                field == "dtype" ? "a string" : "a list of whole numbers from 0 to 2^64 - 1");
        }
        if (!isItem && (field == "dtype" ? type.has_value() : field == "shape" ? shape.has_value() : range.has_value()))
        {
            fail("its {} is given twice", field);
        }
        if (field == "dtype")
        {
            type = parseType(event.text);
        }
        else if (field == "shape")
        {
            if (isItem)
            {
                appendExtent(*shape, event.count);
            }
            else
            {
                shape.emplace();
            }
        }
        else if (!isItem)
        {
            range.emplace();
        }
        else if (range->size() <= 2)
        {
            range->push_back(event.count);
        }
    }

    //! Returns the tensor, with an offset that counts from the start of the data.
    [[nodiscard]] StoredTensor finish(std::string const& name) const
    {
        if (!type || !shape || !range || range->size() != 2)
        {
            fail("it needs a dtype, a shape and two data_offsets");
        }
        auto const bytes = countBytes(*shape, *type);
        auto const begin = range->front();
        if (range->back() < begin || range->back() - begin != bytes)
        {
            fail("its shape {} of {} takes {} bytes, but its data_offsets are {} to {}", formatShape(*shape),
                getDataTypeInfo(*type).safetensorsName, bytes, begin, range->back());
        }
        return {name, *type, *shape, begin, bytes};
    }
};

void addMetadata(Header& header, JsonEvent const& event)
{
    if (event.path.size() == 2 && event.kind == Kind::kSTRING)
    {
        header.metadata[event.path[1]] = event.text;
    }
    else if (event.path.size() != 1
        || (event.kind != Kind::kOBJECT && event.kind != Kind::kEND && event.kind != Kind::kNULL))
    {
        fail("it must map strings to strings");
    }
}

Header parse(InputFile const& file, std::size_t end)
{
    Header header;
    Entry entry;
    walkJson(file, kLengthBytes, end,
        [&](JsonEvent const& event)
        {
            if (event.path.empty())
            {
                if (event.kind != Kind::kOBJECT && event.kind != Kind::kEND)
                {
                    fail("its header is not a JSON object");
                }
                return;
            }
            try
            {
                if (event.path[0] == kMetadataKey)
                {
                    addMetadata(header, event);
                }
                else if (event.path.size() > 1)
                {
                    entry.add(event);
                }
                else if (event.kind != Kind::kOBJECT) // The tensor's object has ended, or its value is no object.
                {
                    header.tensors.push_back(std::exchange(entry, {}).finish(event.path[0]));
                }
            }
            catch (Error const& error)
            {
                fail("in {}: {}", quote(event.path[0]), error.what());
            }
        });
    return header;
}

//! The ranges must cover the data without a gap or an overlap. Makes the offsets count from the file's start.
void place(std::vector<StoredTensor>& tensors, std::size_t dataBegin, std::size_t fileBytes)
{
    auto const range = [](StoredTensor const& each) { return std::pair{each.offset, each.bytes}; };
    if (!std::ranges::is_sorted(tensors, {}, range))
    {
        std::ranges::stable_sort(tensors, {}, range);
    }
    std::unordered_set<std::string_view> names(tensors.size());
    std::size_t end = 0;
    std::string_view previous = "the header";
    for (auto& tensor : tensors)
    {
        if (!names.insert(tensor.name).second)
        {
            fail("it lists {} twice", quote(tensor.name));
        }
        if (tensor.offset != end)
        {
            fail("{} begins at byte {} of the data, which {} {}, ending at {}", quote(tensor.name), tensor.offset,
                tensor.offset < end ? "overlaps" : "leaves a gap after", end == 0 ? previous : quote(previous), end);
        }
        if (__builtin_add_overflow(end, tensor.bytes, &end))
        {
            fail("the end of {} overflows", quote(tensor.name));
        }
        tensor.offset += dataBegin;
        previous = tensor.name;
    }
    if (end != fileBytes - dataBegin)
    {
        fail("it has {} bytes of data, but its tensors take {}: {}", fileBytes - dataBegin, end,
            end > fileBytes - dataBegin ? "it is truncated, as a half-finished download is" : "something follows them");
    }
}

} // namespace

Header readSafetensorsHeader(InputFile const& file)
{
    auto const start = file.readText(0, 64);
    std::uint64_t length = 0;
    std::memcpy(&length, start.data(), std::min(start.size(), kLengthBytes));
    bool const hasBrace = start.size() > kLengthBytes && start[kLengthBytes] == '{';
    if (!hasBrace || length > kLargestJson)
    {
        refuseLookalike(start);
    }
    if (start.size() < kLengthBytes)
    {
        fail("it has only {} bytes: it is truncated, as a half-finished download is", start.size());
    }
    if (length > kLargestJson)
    {
        fail("{} {} bytes, and the most is {}",
            hasBrace ? "its header has" : "it is no safetensors file: its header would have", length, kLargestJson);
    }
    if (kLengthBytes + length > file.getSize())
    {
        fail("it has {} bytes, but its header alone takes {}: it is truncated, as a half-finished download is",
            file.getSize(), kLengthBytes + length);
    }
    auto header = parse(file, kLengthBytes + length);
    place(header.tensors, kLengthBytes + length, file.getSize());
    return header;
}

std::string makeSafetensorsHeader(Header const& header)
{
    std::string text = "{";
    auto const add = [&text](std::string const& item)
    { text.append(text.back() == '{' || text.back() == '[' ? "" : ",").append(item); };
    if (!header.metadata.empty())
    {
        add(formatText("\"{}\":{{", kMetadataKey));
        for (auto const& [key, value] : header.metadata)
        {
            add(toJsonString(key) + ':' + toJsonString(value));
        }
        text += '}';
    }
    for (auto const& tensor : header.tensors)
    {
        auto const& info = getDataTypeInfo(tensor.type);
        if (info.safetensorsName == nullptr || tensor.name == kMetadataKey)
        {
            fail("safetensors cannot hold {} of {}", quote(tensor.name), info.name);
        }
        add(formatText(R"({}:{{"dtype":"{}","shape":[)", toJsonString(tensor.name), info.safetensorsName));
        std::for_each_n(tensor.shape.d, tensor.shape.nbDims, [&](auto extent) { add(std::to_string(extent)); });
        text += formatText(R"(],"data_offsets":[{},{}]}})", tensor.offset, tensor.offset + tensor.bytes);
    }
    text += '}';
    text.append(-text.size() % kLengthBytes, ' ');
    if (text.size() > kLargestJson)
    {
        fail("its header would have {} bytes, and the most is {}; save in shards", text.size(), kLargestJson);
    }
    auto const length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{text.size()});
    return text.insert(0, length.data(), length.size());
}

} // namespace tensorhold::io
