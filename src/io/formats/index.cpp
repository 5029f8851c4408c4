#include "io/formats/index.h"

#include "core/fail.h"
#include "io/formats/header.h"
#include "io/formats/json.h"

namespace tensorhold::io
{
namespace
{

//! Throws Error if `name` leads out of the index's folder. Only the text is checked and links are not followed, since
//! every file in Hugging Face's cache is a link out of its folder.
void checkFileName(std::string const& name)
{
    if (name.empty() || name.starts_with('/') || ('/' + name + '/').find("/../") != std::string::npos
        || name.find('\0') != std::string::npos)
    {
        fail("it names the shard {}, which is not in its folder", quote(name));
    }
}

} // namespace

Index readIndex(InputFile const& file)
{
    using Kind = JsonEvent::Kind;
    refuseLookalike(file.readText(0, 64));
    if (file.getSize() > kLargestJson)
    {
        fail("it has {} bytes, and the most for an index is {}", file.getSize(), kLargestJson);
    }
    Index index;
    std::unordered_map<std::string, std::size_t> placeOf;
    bool hasMap = false;
    walkJson(file, 0, file.getSize(),
        [&](JsonEvent const& event)
        {
            if (event.path.empty() || event.path[0] != "weight_map" || event.kind == Kind::kEND)
            {
                return;
            }
            if (event.kind != (event.path.size() == 1 ? Kind::kOBJECT : Kind::kSTRING))
            {
                fail("its weight_map must map the names of tensors to those of files");
            }
            hasMap = true;
            if (event.path.size() == 1)
            {
                return;
            }
            auto const [place, isNew] = placeOf.try_emplace(std::string{event.text}, placeOf.size());
            if (isNew)
            {
                checkFileName(index.files.emplace_back(event.text));
            }
            if (index.fileOf.try_emplace(event.path[1], place->second).first->second != place->second)
            {
                fail("it puts {} in two files", quote(event.path[1]));
            }
        });
    if (!hasMap)
    {
        fail("it has no weight_map, so it is not the index of a checkpoint");
    }
    return index;
}

std::string makeIndex(std::map<std::string, std::string> const& fileOf, std::size_t totalBytes)
{
    auto text = formatText("{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{", totalBytes);
    for (auto const& [name, file] : fileOf)
    {
        text += formatText("{}\n    {}: {}", text.back() == '{' ? "" : ",", toJsonString(name), toJsonString(file));
    }
    text += "\n  }\n}\n";
    if (text.size() > kLargestJson)
    {
        fail("its index would have {} bytes, and the most is {}", text.size(), kLargestJson);
    }
    return text;
}

} // namespace tensorhold::io
