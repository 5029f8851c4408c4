#pragma once

#include "standin/state.h"

#include <deque>
#include <functional>

namespace tensorhold::standin
{

//! Something for a device to do. It is told when it was queued, and may refuse.
struct Work
{
    Work() = default;
    explicit Work(std::function<void(std::uint64_t queuedAt)> action);

    void run(std::uint64_t queuedAt) const;

private:
    friend class Queue;

    std::function<void(std::uint64_t)> mAction;
    char const* mFunction{};
};

struct Task;

//! A point in time: when all these tasks are done.
using Point = std::vector<std::shared_ptr<Task>>;

//! Whether all the tasks are done. If they are, ThreadSanitizer is told that they happened before this thread's later
//! accesses.
[[nodiscard]] bool hasPassed(Point const& point);
//! Waits until the point has passed, and gives up the lock meanwhile.
void await(Point point);

class Queue;

//! Queues that can be waited for together.
class QueueGroup
{
public:
    QueueGroup();

    //! Returns the point at which all the work now in these queues is done.
    [[nodiscard]] Point end() const;

private:
    friend class Queue;

    std::vector<Queue const*> mActive;
    std::shared_ptr<Task> mFinished; //!< Stands for every task that is done.
};

//! Runs work in order on a thread. The thread starts when there is work, keeps the queue alive, and ends when it is
//! idle.
class Queue : public std::enable_shared_from_this<Queue>
{
public:
    explicit Queue(std::vector<QueueGroup*> groups = {});

    //! Empty `work` makes only the queue's later work wait for `after`.
    void push(Work work, Point after = {});
    [[nodiscard]] Point end() const;

private:
    void serve();
    void runFirst();

    std::vector<QueueGroup*> mGroups;
    std::deque<std::shared_ptr<Task>> mTasks;
    std::shared_ptr<Task> mLast;
    std::condition_variable mPushed;
    bool mHasThread = false;
};

} // namespace tensorhold::standin
