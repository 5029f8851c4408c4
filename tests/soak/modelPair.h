#pragma once

#include "support/sanitizer.h"
#include "tags/contents.h"

#include <stdexcept>

namespace tensorhold::test
{

//! Two sleepable tags with weights that take turns in the process's pool. A call that throws OutOfMemory, or is refused
//! for a capture, may leave either awake or asleep.
class ModelPair
{
public:
    ModelPair(std::string const& name, unsigned seed)
        : mRandom{seed}
        , mModels{{{name + " first"}, {name + " second"}}}
    {
    }

    //! A tag keeps the addresses of its first small and large block for good, which would look like a leak later on.
    void reserveAddresses() const
    {
        auto& pool = DevicePool::forDevice(0);
        for (auto const& model : mModels)
        {
            pool.free(takeUnder(model.tag, kSleepable, pool, kSmall).data);
            pool.free(takeUnder(model.tag, kSleepable, pool, 2 * kMiB).data);
        }
    }

    //! Brings in the other model, by a swap or by a sleep and a wake on `stream`. Checks it, and may change it.
    void takeTurn(CudaStream const& stream)
    {
        auto const& leaving = mModels[mTurns % 2];
        auto& coming = mModels[(mTurns + 1) % 2];
        std::ranges::for_each(mModels, [&](Model& model) { loadIfAbsent(model, stream); });
        if (mRandom() % 2 == 0)
        {
            swapTags(leaving.tag, coming.tag);
        }
        else
        {
            sleepTag(leaving.tag);
            wakeTag(coming.tag, stream);
            // The wake may still be writing it, and would spoil whoever got its page too early.
            DevicePool::forDevice(0).free(std::exchange(coming.scratch, {}).data, CudaStream{});
        }
        ++mTurns;
        stream.synchronize();
        if (!has(coming.weights, coming.contents))
        {
            throw std::runtime_error{"wrong contents: a model's weights"};
        }
        if (coming.scratch.data == nullptr)
        {
            coming.scratch = takeUnder(coming.tag, {}, DevicePool::forDevice(0), 2 * kMiB, stream);
            fill(coming.scratch, 1, stream);
        }
        if (mRandom() % 2 == 0)
        {
            auto const offset = mRandom() % coming.contents.size();
            ++coming.contents[offset];
            writeDevice(coming.weights.at(offset), {&coming.contents[offset], 1});
        }
    }

    //! Frees the weights, and leaves both tags awake. It can be tried again.
    void unload(CudaStream const& stream)
    {
        for (auto& model : mModels)
        {
            DevicePool::forDevice(0).free(std::exchange(model.weights, {}).data, stream);
            DevicePool::forDevice(0).free(std::exchange(model.scratch, {}).data, stream);
            if (!model.contents.empty())
            {
                wakeTag(model.tag);
            }
        }
    }

private:
    struct Model
    {
        std::string tag;
        Span weights{};
        Bytes contents{};
        Span scratch{}; //!< A large block, so that the model has pages of both size classes.
    };

    void loadIfAbsent(Model& model, CudaStream const& stream)
    {
        if (model.weights.data == nullptr)
        {
            auto const bytes = (kIsSanitized ? 256 : 768) * kKiB + mRandom() % kSmall;
            model.weights = takeUnder(model.tag, kSleepable, DevicePool::forDevice(0), bytes, stream);
            model.contents = gaussian(bytes, kBf16, mRandom);
            stream.synchronize();
            writeDevice(model.weights.data, model.contents);
        }
    }

    std::mt19937 mRandom;
    std::array<Model, 2> mModels;
    std::size_t mTurns{};
};

} // namespace tensorhold::test
