#include "group/links.h"

#include "device/call.h"

namespace tensorhold::detail::sharing
{
namespace
{

Links::Kind findLink(int device, Uuid const& gpu)
{
    auto const owner = findDevice(gpu);
    if (!owner)
    {
        return Links::Kind::kHIDDEN;
    }
    if (*owner == device)
    {
        return Links::Kind::kATOMICS;
    }
    if (!canReach(device, *owner))
    {
        return Links::Kind::kNONE;
    }
    int hasAtomics = 0;
    check(driver().deviceGetP2PAttribute(&hasAtomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device, *owner),
        "cuDeviceGetP2PAttribute");
    return hasAtomics != 0 ? Links::Kind::kATOMICS : Links::Kind::kLOADS_AND_STORES;
}

} // namespace

Links::Links(Collective& call, int device, std::map<int, Hello> const& hellos)
{
    auto const ballots = call.ballot("connect",
        [&]
        {
            Ballot own;
            for (auto const& [rank, hello] : hellos)
            {
                own.payload += device >= 0 ? pack(findLink(device, hello.gpu)) : "";
            }
            return own;
        });
    if (device < 0)
    {
        return;
    }
    auto ballot = ballots.begin();
    for (auto const user : call.getRanks())
    {
        std::string_view kinds{ballot++->payload};
        for (auto const owner : call.getRanks())
        {
            mKinds[{user, owner}] = unpack<Kind>(kinds);
        }
    }
}

std::string Links::findAccessProblem(std::set<int> const& ranks) const
{
    for (auto const& [pair, kind] : mKinds)
    {
        if (auto const [user, owner] = pair; kind == Kind::kNONE && ranks.contains(user) && ranks.contains(owner))
        {
            return formatText("the GPU of rank {} has no path to the memory of rank {}", user, owner);
        }
    }
    return {};
}

std::string Links::findAtomicsProblem(std::set<int> const& ranks) const
{
    for (auto const& [pair, kind] : mKinds)
    {
        if (auto const [user, owner] = pair; kind != Kind::kATOMICS && ranks.contains(user) && ranks.contains(owner))
        {
            return kind == Kind::kHIDDEN
                ? formatText("rank {} does not see the GPU of rank {}; check CUDA_VISIBLE_DEVICES", user, owner)
                : formatText("the GPU of rank {} has no native atomics on the memory of rank {}", user, owner);
        }
    }
    return {};
}

} // namespace tensorhold::detail::sharing
