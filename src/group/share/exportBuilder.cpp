#include "group/share/exportBuilder.h"

#include "device/driver.h"
#include "group/share/shareableMemory.h"
#include "memory/pool/access.h"
#include "tensor/refLayout.h"
#include "tensorhold/memory/sparseMemory.h"

namespace tensorhold::detail::sharing
{
namespace
{

[[noreturn]] void failNeighbours()
{
    fail("shareTensor: the tensor's pages hold other tensors too, which the importer could read and write; allocate it "
         "as shareable, or ask to expose its neighbours");
}

} // namespace

void ExportBuilder::add(SharedEntry const& entry)
{
    auto const& tensor = entry.ref;
    Manifest::TensorEntry described;
    clear(described);
    described.type = tensor.type;
    described.isReadOnly = entry.isReadOnly;
    described.shape.nbDims = described.strides.nbDims = tensor.shape.nbDims;
    std::copy_n(tensor.shape.d, tensor.shape.nbDims, described.shape.d);
    std::copy_n(tensor.strides.d, tensor.shape.nbDims, described.strides.d);
    described.hasElements = tensor.getSize() != 0;
    if (described.hasElements)
    {
        described.stretch = addPages(tensor);
        auto const& stretch = mManifest.stretches[described.stretch];
        described.place = stretch.place;
        described.offset = toAddress(tensor.data) - stretch.begin;
    }
    else
    {
        described.place = placeOf(tensor.device);
    }
    mManifest.tensors.push_back(described);
    mManifest.names.push_back(entry.name);
}

std::size_t ExportBuilder::addPages(TensorRef const& tensor)
{
    if (tensor.memory == MemoryType::kGPU && isDriverInherited())
    {
        failForked("shareTensor");
    }
    auto const span = getByteSpan(tensor);
    if (auto const shareable = findShareable(span.data()); shareable.pages)
    {
        if (shareable.hasNeighbours && !mExposeNeighbours)
        {
            failNeighbours();
        }
        return addShareable(shareable, span);
    }
    auto* const owner = tensor.memory == MemoryType::kGPU ? pool::ownerOf(span.data()) : nullptr;
    if (owner == nullptr)
    {
        fail("shareTensor: this {} memory was not allocated by this process as shareable, or from a GPU pool of "
             "Tensorhold's; copy it to a shareable tensor",
            getMemoryTypeName(tensor.memory));
    }
    // The pages of sparse memory hold nothing else.
    if (auto const sparse = SparseMemory::containing(span.data()))
    {
        ByteRange const whole{toAddress(span.data()) - toAddress(sparse->data()), span.size()};
        sparse->checkCommitted("shareTensor", {&whole, 1});
    }
    else if (!mExposeNeighbours)
    {
        failNeighbours();
    }
    return addPooled(*owner, span);
}

std::size_t ExportBuilder::addShareable(ShareableMemory const& shareable, std::span<std::byte const> span)
{
    auto const whole = shareable.pages->get();
    if (span.data() + span.size() > whole.data() + whole.size())
    {
        fail("shareTensor: the tensor's {} bytes pass the end of its block", span.size());
    }
    auto const stretch = addStretch(shareable.pages->getDevice(), false, toAddress(whole.data()), whole.size());
    mPages.insert({{stretch, 0}, {whole.size(), {[kept = shareable.pages] { return kept->exportPage(); }, nullptr}}});
    return stretch;
}

std::size_t ExportBuilder::addPooled(DevicePool& pool, std::span<std::byte const> span)
{
    auto& source = mSources[pool.getDevice()];
    if (!source)
    {
        source = PageSource::forSharing(pool.getDevice());
    }
    // The pool neither moves nor releases the pages of a held block.
    mHolds.push_back(pool.hold(span.data()));
    auto const pages = detail::pool::listPages(pool, {toAddress(span.data()), toAddress(span.data()) + span.size()});
    Range const regions{pages.front().region.begin, pages.back().region.end};
    auto const stretch = addStretch(pool.getDevice(), true, regions.begin, regions.size());
    for (auto const& page : pages)
    {
        mPages.insert({{stretch, page.addresses.begin - regions.begin},
            {page.addresses.size(),
                {[source, handle = page.handle] { return source->exportPage(handle); }, page.lent}}});
    }
    return stretch;
}

std::size_t ExportBuilder::addStretch(int device, bool isPooled, std::uint64_t begin, std::uint64_t bytes)
{
    auto const [found, isNew] = mStretches.try_emplace({begin, bytes}, mManifest.stretches.size());
    if (isNew)
    {
        auto& stretch = mManifest.stretches.emplace_back();
        clear(stretch);
        stretch.place = placeOf(device);
        stretch.isPooled = isPooled;
        stretch.begin = begin;
        stretch.bytes = bytes;
    }
    return found->second;
}

Manifest::Place ExportBuilder::placeOf(int device)
{
    if (device < 0)
    {
        return {};
    }
    if (!mGpus.contains(device))
    {
        mGpus.emplace(device, getUuid(device));
    }
    return {true, mGpus.at(device)};
}

std::vector<int> ExportBuilder::listDevices() const
{
    std::vector<int> devices;
    for (auto const& [device, gpu] : mGpus)
    {
        devices.push_back(device);
    }
    return devices;
}

Export ExportBuilder::finish(std::shared_ptr<void const> owner) &&
{
    std::vector<Export::OfferedPage> pages;
    for (auto& [where, page] : mPages)
    {
        auto const& lent = page.offered.lent;
        mManifest.pages.push_back({where.first, where.second, page.bytes, lent ? lent->getSerial() : 0});
        pages.push_back(std::move(page.offered));
    }
    return {std::move(owner), std::move(mHolds), std::move(pages), mManifest.encode()};
}

} // namespace tensorhold::detail::sharing
