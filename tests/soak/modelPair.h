#pragma once

#include "tags/contents.h"

#include <map>

namespace tensorhold::test
{

//! Two sleepable tags with weights that take turns in the process's pool. A call that throws OutOfMemory, or is refused
//! for a capture, may leave either awake or asleep.
class ModelPair
{
    struct Model
    {
        std::string tag;
        Span weights{};
        Bytes contents{};
        Span scratch{}; //!< A large block, so that the model has pages of both size classes.
        Span pooled{};  //!< In a private pool, as a graph's memory is.
        Bytes pooledContents{};
        unsigned long long poolNumber{}; //!< 0 while it has no private pool.
        char const* uncheckedChange{};
    };

public:
    using Counts = std::map<std::string, std::size_t>;

    //! What may happen to a model between its wake and its next sleep, which must notice it.
    struct Change
    {
        char const* name;
        void (ModelPair::*apply)(Model&, CudaStream const&);
    };

    static std::array<Change, 5> const kChanges;
    //! Counts the driver calls that were made to fail, which only the stand-in can do.
    static constexpr char const* kInjectedFault = "injected fault";

    ModelPair(std::string const& name, unsigned seed);

    //! A tag keeps the addresses of its first small and large block for good, which would look like a leak later on.
    void reserveAddresses() const;

    //! Gives back the memory of the private pools that unloaded models have left.
    static void dropPrivatePools();

    //! Brings in the other model, by a swap or by a sleep and a wake on `stream`. Checks it, and changes it.
    void takeTurn(CudaStream const& stream, Counts& counts);

    //! Checks the last changes if there is room, frees the weights, and leaves both tags awake. It can be tried again.
    void unload(CudaStream const& stream, Counts& counts);

private:
    //! For a model that has just woken. Counts its last change, which has now been through a sleep.
    static void check(Model& model, Counts& counts);
    void loadIfAbsent(Model& model, CudaStream const& stream);
    void exchange(Model const& leaving, Model& coming, CudaStream const& stream, Counts& counts);

    void changeNothing(Model& model, CudaStream const& stream);
    void changeOneByte(Model& model, CudaStream const& stream);
    void exchangeRows(Model& model, CudaStream const& stream);
    void writeByGraph(Model& model, CudaStream const& stream);
    void allocateAgain(Model& model, CudaStream const& stream);

    std::mt19937 mRandom;
    std::array<Model, 2> mModels;
    std::size_t mTurns{};
};

} // namespace tensorhold::test
