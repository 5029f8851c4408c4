#include "contenders.h"

#include "tensorhold/core/error.h"

#include <dlfcn.h>

#include <utility>

namespace tensorhold::bench
{
namespace
{

class PoolAllocator final : public Allocator
{
public:
    PoolAllocator(DevicePool& pool, std::vector<StreamRef> streams)
        : mPool{pool}
        , mStreams{std::move(streams)}
    {
    }

    void* allocate(std::size_t bytes, std::size_t stream) override
    {
        return mPool.allocate(bytes, mStreams[stream]);
    }

    void free(void* block, std::size_t /*bytes*/, std::size_t stream) override
    {
        mPool.free(block, mStreams[stream]);
    }

    std::optional<std::size_t> peakReservedBytes() override
    {
        return mPool.getStats().peakReservedBytes;
    }

private:
    DevicePool& mPool;
    std::vector<StreamRef> mStreams;
};

} // namespace

std::filesystem::path modulePath(std::string_view module)
{
    return std::filesystem::read_symlink("/proc/self/exe").replace_filename(module) += ".so";
}

void* loadSymbol(std::string_view module, char const* symbol)
{
    void* const library = dlopen(modulePath(module).c_str(), RTLD_NOW);
    void* const address = library != nullptr ? dlsym(library, symbol) : nullptr;
    if (address == nullptr)
    {
        throw Error{dlerror()};
    }
    return address;
}

Subject::Subject(Contender const& contender, std::size_t streamCount, PageKind pages)
    : mContender{contender}
    , mStreams{streamCount, pages}
{
    StreamHandles handles;
    for (auto const stream : mStreams.refs())
    {
        handles.push_back(stream.get());
    }
    if (contender.isPeer())
    {
        mAllocator.reset(reinterpret_cast<MakeAllocator*>(loadSymbol(contender.module, contender.factory))(handles));
        return;
    }
    mPool = std::make_unique<DevicePool>(PoolOptions{.pages = pages});
    mAllocator = std::make_unique<PoolAllocator>(
        *mPool, &contender == &kRawHandle ? std::vector<StreamRef>(handles.begin(), handles.end()) : mStreams.refs());
}

} // namespace tensorhold::bench
