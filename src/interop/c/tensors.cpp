// Copies and checkpoints, on DLPack's tensors.

#include "device/context.h"
#include "interop/c/boundary.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/interop/dlpackTypes.h"
#include "tensorhold/io/checkpoint.h"

struct tensorhold_checkpoint // NOLINT(readability-identifier-naming)
{
    tensorhold::Checkpoint checkpoint;
};

namespace tensorhold::c
{
namespace
{

//! Makes a null stream mean that of the first GPU among the tensors, whichever device the thread has.
class DeviceOfTensors
{
public:
    void consider(TensorRef const& tensor)
    {
        if (!mGuard && tensor.device >= 0)
        {
            checkDevice(tensor.device, "a tensor");
            mGuard.emplace(tensor.device);
        }
    }

private:
    std::optional<DeviceGuard> mGuard;
};

} // namespace

extern "C" TENSORHOLD_API tensorhold_status tensorhold_copy(
    DLTensor const* source, DLTensor const* destination, int mayConvert, tensorhold_stream stream)
{
    return guard(
        [&]
        {
            auto const from = toTensorRef(*required(source, "source"));
            auto const to = toTensorRef(*required(destination, "destination"));
            DeviceOfTensors device;
            device.consider(to);
            device.consider(from);
            copy(from, to, stream, mayConvert != 0 ? Conversion::kALLOWED : Conversion::kNONE);
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_checkpoint_open(
    char const* path, tensorhold_checkpoint** checkpoint)
{
    return guard(
        [&]
        {
            required(checkpoint, "checkpoint");
            *checkpoint = new tensorhold_checkpoint{Checkpoint{required(path, "path")}};
        });
}

extern "C" TENSORHOLD_API void tensorhold_checkpoint_close(tensorhold_checkpoint* checkpoint)
{
    delete checkpoint;
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_checkpoint_count(
    tensorhold_checkpoint const* checkpoint, size_t* count)
{
    return guard(
        [&] { *required(count, "count") = required(checkpoint, "checkpoint")->checkpoint.getTensors().size(); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_checkpoint_describe(
    tensorhold_checkpoint const* checkpoint, size_t index, char const** name, size_t* bytes, DLTensor* tensor)
{
    return guard(
        [&]
        {
            auto const all = required(checkpoint, "checkpoint")->checkpoint.getTensors();
            if (index >= all.size())
            {
                fail("there is no tensor {} in a checkpoint of {}", index, all.size());
            }
            auto const& info = all[index];
            if (tensor != nullptr)
            {
                *tensor = {nullptr, {kDLCPU, 0}, info.shape.nbDims, toDLDataType(info.type),
                    const_cast<std::int64_t*>(info.shape.d), nullptr, 0};
            }
            if (name != nullptr)
            {
                *name = info.name.c_str();
            }
            if (bytes != nullptr)
            {
                *bytes = info.bytes;
            }
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_checkpoint_load(tensorhold_checkpoint const* checkpoint,
    size_t count, char const* const* names, DLTensor const* destinations, tensorhold_stream stream)
{
    return guard(
        [&]
        {
            std::vector<LoadTarget> targets;
            DeviceOfTensors device;
            for (std::size_t index = 0; index < count; ++index)
            {
                targets.push_back({{required(required(names, "names")[index], "names[i]")},
                    toTensorRef(required(destinations, "destinations")[index])});
                device.consider(targets.back().destination);
            }
            required(checkpoint, "checkpoint")->checkpoint.loadInto(targets, stream);
        });
}

} // namespace tensorhold::c
