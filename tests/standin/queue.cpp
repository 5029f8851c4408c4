#include "standin/queue.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace tensorhold::standin
{

struct Task
{
    Work work;
    Point after;
    std::uint64_t queuedAt{};
    bool done{};
};

namespace
{

//! How long an idle queue keeps its thread.
constexpr std::chrono::milliseconds kLinger{20};

std::condition_variable& taskDone()
{
    return immortal<std::condition_variable>();
}

bool isDone(Point const& point)
{
    return std::ranges::all_of(point, [](auto const& task) { return task->done; });
}

} // namespace

Work::Work(std::function<void(std::uint64_t)> action)
    : mAction{std::move(action)}
    , mFunction{currentFunction()}
{
}

void Work::run(std::uint64_t queuedAt) const
{
    if (mAction)
    {
        auto const bound = [&] { mAction(queuedAt); };
        attempt(
            mFunction, [](void const* erased) { (*static_cast<decltype(bound)*>(erased))(); }, &bound);
    }
}

bool hasPassed(Point const& point)
{
    if (!isDone(point))
    {
        return false;
    }
    for (auto const& task : point)
    {
        observe(task.get());
    }
    return true;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the caller's may change while the lock is given up
void await(Point point)
{
    while (!hasPassed(point))
    {
        wait(taskDone());
    }
}

QueueGroup::QueueGroup()
    : mFinished{std::make_shared<Task>()}
{
    mFinished->done = true;
}

Point QueueGroup::end() const
{
    Point point{mFinished};
    for (auto const* queue : mActive)
    {
        point.push_back(queue->end().front());
    }
    return point;
}

Queue::Queue(std::vector<QueueGroup*> groups)
    : mGroups{std::move(groups)}
{
}

void Queue::push(Work work, Point after)
{
    if (!work.mAction && after.empty())
    {
        return;
    }
    if (mLast)
    {
        after.push_back(mLast);
    }
    mLast = std::make_shared<Task>();
    mLast->done = !work.mAction && hasPassed(after);
    publish(mLast.get());
    if (mLast->done)
    {
        return;
    }
    *mLast = {std::move(work), std::move(after), nextSerial()};
    mTasks.push_back(mLast);
    if (std::exchange(mHasThread, true))
    {
        mPushed.notify_one();
        return;
    }
    for (auto* group : mGroups)
    {
        group->mActive.push_back(this);
    }
    std::thread{[self = shared_from_this()]() mutable
        {
            Lock const lock;
            std::exchange(self, nullptr)->serve();
        }}
        .detach();
}

Point Queue::end() const
{
    return mLast ? Point{mLast} : Point{};
}

void Queue::serve()
{
    while (!mTasks.empty() || waitFor(mPushed, kLinger) || !mTasks.empty())
    {
        if (!mTasks.empty())
        {
            runFirst();
        }
    }
    mHasThread = false;
    for (auto* group : mGroups)
    {
        std::erase(group->mActive, this);
    }
}

void Queue::runFirst()
{
    auto const task = mTasks.front();
    await(std::move(task->after));
    observe(task.get());
    if (isShutDown())
    {
        // The work is not run, since what it refers to may be gone by now. It is kept, or LeakSanitizer would report
        // the memory that it would have freed.
        immortal<std::vector<Work>>().push_back(std::move(task->work));
    }
    else
    {
        task->work.run(task->queuedAt);
    }
    task->work = {};
    publish(task.get());
    for (auto* group : mGroups)
    {
        publish(group->mFinished.get());
    }
    task->done = true;
    mTasks.pop_front();
    taskDone().notify_all();
}

} // namespace tensorhold::standin
