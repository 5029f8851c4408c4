#include "group/share/manifest.h"

namespace tensorhold::detail::sharing
{
namespace
{

//! `items` is a vector or a string.
template <typename Items>
void packItems(std::string& bytes, Items const& items)
{
    bytes += pack(std::uint64_t{items.size()});
    for (auto const& item : items)
    {
        bytes += pack(item);
    }
}

template <typename Items>
void unpackItems(std::string_view& bytes, Items& items)
{
    for (auto count = unpack<std::uint64_t>(bytes); count != 0; --count)
    {
        items.push_back(unpack<typename Items::value_type>(bytes));
    }
}

} // namespace

std::string Manifest::encode() const
{
    std::string bytes;
    packItems(bytes, stretches);
    packItems(bytes, pages);
    packItems(bytes, tensors);
    for (auto const& name : names)
    {
        packItems(bytes, name);
    }
    return bytes;
}

Manifest Manifest::decode(std::string_view bytes)
{
    Manifest manifest;
    unpackItems(bytes, manifest.stretches);
    unpackItems(bytes, manifest.pages);
    unpackItems(bytes, manifest.tensors);
    manifest.names.resize(manifest.tensors.size());
    for (auto& name : manifest.names)
    {
        unpackItems(bytes, name);
    }
    return manifest;
}

} // namespace tensorhold::detail::sharing
