// The calls with which PyTorch makes an NCCL communicator and registers memory with it. Nothing is communicated, but
// tests can ask what is registered. The types are simplified, since NCCL's header may be absent.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>

namespace
{

constexpr int kNcclSuccess = 0;

using UniqueId = std::array<char, 128>;

struct Registration
{
    std::uintptr_t begin;
    std::size_t bytes;
};

struct Registry
{
    std::mutex mutex;
    std::list<Registration> entries; //!< A handle is an entry's address.
};

Registry& registry()
{
    static auto& instance = *new Registry;
    return instance;
}

} // namespace

extern "C"
{
    int ncclGetUniqueId(UniqueId* id)
    {
        *id = {};
        return kNcclSuccess;
    }

    int ncclCommInitRankConfig(void** communicator, int /*ranks*/, UniqueId /*id*/, int /*rank*/, void* /*options*/)
    {
        *communicator = &registry();
        return kNcclSuccess;
    }

    int ncclCommCount(void* /*communicator*/, int* ranks)
    {
        *ranks = 1;
        return kNcclSuccess;
    }

    int ncclCommUserRank(void* /*communicator*/, int* rank)
    {
        *rank = 0;
        return kNcclSuccess;
    }

    int ncclCommGetAsyncError(void* /*communicator*/, int* error)
    {
        *error = kNcclSuccess;
        return kNcclSuccess;
    }

    int ncclCommFinalize(void* /*communicator*/)
    {
        return kNcclSuccess;
    }

    int ncclCommDestroy(void* /*communicator*/)
    {
        return kNcclSuccess;
    }

    int ncclCommAbort(void* /*communicator*/)
    {
        return kNcclSuccess;
    }

    int ncclCommRegister(void* /*communicator*/, void* address, std::size_t bytes, void** handle)
    {
        std::scoped_lock const guard{registry().mutex};
        *handle = &registry().entries.emplace_back(Registration{reinterpret_cast<std::uintptr_t>(address), bytes});
        return kNcclSuccess;
    }

    int ncclCommDeregister(void* /*communicator*/, void* handle)
    {
        std::scoped_lock const guard{registry().mutex};
        registry().entries.remove_if([handle](Registration const& each) { return &each == handle; });
        return kNcclSuccess;
    }

    int standInIsRegisteredWithNccl(std::uintptr_t address)
    {
        std::scoped_lock const guard{registry().mutex};
        return static_cast<int>(std::ranges::any_of(
            registry().entries, [address](Registration const& each) { return address - each.begin < each.bytes; }));
    }
}
