#pragma once

#include "group/hello.h"
#include "group/mesh.h"

namespace tensorhold::detail::sharing
{

//! What each rank's GPU can do with the memory of each other rank's. Every rank of a domain has the same table, so all
//! come to the same verdicts without a vote.
class Links
{
public:
    Links() = default;
    //! Collective over the domain, whose `hellos` are by rank. Device -1 is the host.
    Links(Collective& call, int device, std::map<int, Hello> const& hellos);

    // These name the first pair of `ranks` that falls short, and are empty if none does.
    [[nodiscard]] std::string findAccessProblem(std::set<int> const& ranks) const;
    [[nodiscard]] std::string findAtomicsProblem(std::set<int> const& ranks) const;

    enum class Kind : char
    {
        kNONE,
        kHIDDEN, //!< The rank does not see the other's GPU, so only an attempt to map its memory can tell.
        kLOADS_AND_STORES,
        kATOMICS
    };

private:
    //! By the rank that accesses the memory, and the rank that owns it. Empty for host memory.
    std::map<std::pair<int, int>, Kind> mKinds;
};

} // namespace tensorhold::detail::sharing
