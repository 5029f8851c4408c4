#include "tensorhold/io/npy.h"

#include "copy/place.h"
#include "io/formats/header.h"
#include "io/publish.h"
#include "memory/residency/awakeScope.h"
#include "tensor/refLayout.h"
#include "tensorhold/io/save.h"
#include "tensorhold/tensor/sparseTensor.h"

namespace tensorhold
{

ITensor::UniquePtr loadNpy(BufferManager const& manager, std::string const& path, MemoryType memory)
{
    // Checkpoint opens other formats too. Reading the header first gives them the error that they are not .npy files.
    io::namingFile(path, [&] { static_cast<void>(io::readNpyHeader(io::InputFile{path})); });
    return std::move(Checkpoint{path}.load(std::array{LoadRequest{{"array"}}}, manager, memory).front());
}

void saveNpy(TensorRef const& tensor, std::string const& path, StreamRef stream, TransferOptions const& options)
{
    io::checkNameForTensors(path);
    auto const count = static_cast<std::size_t>(checkRef("saveNpy", tensor));
    auto const type = tensor.type == DataType::kBF16 ? DataType::kFLOAT : tensor.type;
    auto const header = io::namingFile(path, [&] { return io::makeNpyHeader(type, tensor.shape); });
    Progress progress{options, detail::toBytes(count, type)};
    std::array<void const*, 1> const addresses{tensor.data};
    AwakeScope const awake{"saving", addresses};
    checkCommitted("saving", tensor);
    io::PendingSave save{path};
    auto& file = save.addFile(path);
    file.write(std::as_bytes(std::span{header}));
    file.write(tensor, type, stream, progress);
    file.close();
    progress.finish();
    io::publishFile(save);
}

void saveNpy(BufferManager const& manager, ITensor const& tensor, std::string const& path)
{
    auto const ref = TensorRef::of(tensor);
    saveNpy(ref, path, isPlainHostMemory(ref.memory) ? StreamRef{} : StreamRef{manager.getStream()});
}

} // namespace tensorhold
