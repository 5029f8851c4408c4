#include "standin/graph.h"

#include "standin/stream.h"

namespace tensorhold::standin
{

//! Its destructor is queued when the caller's references, the graphs, their instances and their launches are all gone.
class UserObject
{
public:
    UserObject(CUhostFn destroy, void* argument, unsigned int references)
        : callerReferences{references}
        , mDestroy{destroy}
        , mArgument{argument}
    {
        ++live().userObjects;
        publish(this);
    }

    UserObject(UserObject const&) = delete;
    UserObject& operator=(UserObject const&) = delete;

    ~UserObject()
    {
        struct Destructors
        {
            std::shared_ptr<Queue> queue = std::make_shared<Queue>();
        };

        observe(this);
        immortal<Destructors>().queue->push(Work{[destroy = mDestroy, argument = mArgument](std::uint64_t)
            {
                --live().userObjects;
                runCallback(destroy, argument);
            }});
    }

    unsigned int callerReferences;

private:
    CUhostFn mDestroy;
    void* mArgument;
};

namespace
{

struct Instance
{
    Graph graph;
    Point lastLaunch{};
};

auto& graphs()
{
    return immortal<Handles<CUgraph, Graph>>();
}

auto& instances()
{
    return immortal<Handles<CUgraphExec, Instance>>();
}

auto& userObjects()
{
    return immortal<Handles<CUuserObject, UserObject>>();
}

//! Tells ThreadSanitizer that what this thread has done happens before the destructors of the graph's user objects.
void letGo(Graph const& graph)
{
    for (auto const& object : graph.objects)
    {
        publish(object.get());
    }
}

void release(CUuserObject handle, unsigned int count)
{
    auto& object = *userObjects().find(handle);
    if (count == 0 || count > object.callerReferences)
    {
        violate(CUDA_ERROR_INVALID_VALUE, "the caller does not own that many references");
    }
    publish(&object);
    object.callerReferences -= count;
    if (object.callerReferences == 0)
    {
        userObjects().take(handle);
    }
}

} // namespace

CUgraph createGraph()
{
    ++live().graphs;
    return graphs().add(std::make_shared<Graph>());
}

Graph& graphOf(CUgraph handle)
{
    return *graphs().find(handle);
}

void destroyGraph(CUgraph handle)
{
    letGo(*graphs().take(handle));
    --live().graphs;
}

} // namespace tensorhold::standin

using namespace tensorhold::standin;

CUresult cuGraphDestroy(CUgraph graph)
{
    return call([&] { destroyGraph(graph); });
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long flags)
{
    return call(
        [&]
        {
            need(flags == 0);
            out(instance) = instances().add(std::make_shared<Instance>(Instance{graphOf(graph)}));
            ++live().graphs;
        });
}

CUresult cuGraphExecDestroy(CUgraphExec instance)
{
    return call(
        [&]
        {
            letGo(instances().take(instance)->graph);
            --live().graphs;
        });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle)
{
    return call(
        [&]
        {
            auto const instance = instances().find(handle);
            auto const stream = streamOf(streamHandle);
            need(!stream->captured.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            Work launch{[instance](std::uint64_t queuedAt)
                {
                    for (auto const& node : instance->graph.nodes)
                    {
                        node.run(queuedAt);
                    }
                    letGo(instance->graph);
                }};
            // A launch waits for the instance's previous launch, even one on another stream.
            stream->submit(std::move(launch), instance->lastLaunch);
            instance->lastLaunch = stream->queue->end();
        });
}

CUresult cuUserObjectCreate(
    CUuserObject* object, void* argument, CUhostFn destroy, unsigned int references, unsigned int flags)
{
    return call(
        [&]
        {
            need(object != nullptr && destroy != nullptr && references > 0
                && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
            *object = userObjects().add(std::make_shared<UserObject>(destroy, argument, references));
        });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned int count)
{
    return call([&] { release(object, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned int count, unsigned int flags)
{
    return call(
        [&]
        {
            need(count > 0 && (flags & ~CU_GRAPH_USER_OBJECT_MOVE) == 0);
            graphOf(graph).objects.push_back(userObjects().find(object));
            if (flags == CU_GRAPH_USER_OBJECT_MOVE)
            {
                release(object, count);
            }
        });
}
