#include "memory/pages/hostPages.h"

#include "core/fail.h"
#include "core/forkWatch.h"
#include "core/hostLimits.h"
#include "core/workers.h"
#include "memory/runtime/pressure.h"
#include "tensorhold/core/byteSize.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <span>
#include <system_error>
#include <utility>

namespace tensorhold
{
namespace
{

constexpr std::size_t kHugePage = 2 * kMiB;
constexpr std::size_t kLargestPiece = kHugePage / 2;

//! Asking the kernel how much memory is left costs more than a small allocation, so we ask once for this many bytes.
constexpr std::size_t kHostCheckInterval = 16 * kMiB;

//! Requested since the last check that found room.
std::atomic<std::size_t> gUncheckedHostBytes{0};

//! Checks that the machine has room for `bytes`. The caller keeps the lock until it has touched its pages, since two
//! requests could otherwise count on the same room.
std::unique_lock<std::mutex> claimRoom(std::size_t bytes, std::string_view operation)
{
    static auto& mutex = *new std::mutex;
    if (!isHostCheckDue(bytes))
    {
        return {};
    }
    std::unique_lock lock{mutex};
    if (!describeHostShortage(bytes).empty())
    {
        lock.unlock();
        Pressure::makeRoom(kPinnedShortage);
        lock.lock();
        if (auto const shortage = describeHostShortage(bytes); !shortage.empty())
        {
            fail<OutOfMemory>("{}: {}", operation, shortage);
        }
    }
    return lock;
}

//! Throws OutOfMemory for the `mmap` that has just failed.
[[noreturn]] void failToMap(std::string_view operation)
{
    auto const reason = std::generic_category().message(errno);
    fail<OutOfMemory>("{}: mmap: {}", operation, readMappingRoom() == 0 ? kOutOfMappings : reason);
}

//! Starts at a huge page if one fits. The end is not rounded up: what is left over after the last huge page takes small
//! ones.
HostPages mapAligned(std::size_t bytes, std::string_view operation)
{
    auto const slack = bytes >= kHugePage ? kHugePage - hostPageSize() : 0;
    void* const mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
    {
        failToMap(operation);
    }
    auto const head = slack > 0 ? -reinterpret_cast<std::uintptr_t>(mapped) % kHugePage : 0;
    auto* const begin = static_cast<char*>(mapped) + head;
    Unmap{head}(mapped);
    Unmap{slack - head}(begin + bytes);
    return {begin, Unmap{bytes}};
}

//! Each slab is a file of its own to the kernel, so the threads that fill them share no lock.
std::size_t slabSize(std::size_t bytes) noexcept
{
    constexpr std::size_t kMostSlabs = 128;
    return std::max<std::size_t>(4, bytes / kHugePage / kMostSlabs + 1) * kHugePage;
}

void makeShared(char* begin, std::size_t bytes, std::string_view operation)
{
    for (std::size_t at = 0, slab = slabSize(bytes); at < bytes; at += slab)
    {
        if (mmap(begin + at, std::min(slab, bytes - at), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED,
                -1, 0)
            == MAP_FAILED)
        {
            failToMap(operation);
        }
    }
}

//! The kernel never merges separate shared mappings, and allows a process only 65,530 by default. So small pieces are
//! cut from one slab after another.
HostPages cutSharedPiece(std::size_t bytes, std::string_view operation)
{
    static auto& mutex = *new std::mutex;
    static std::span<char> rest;
    std::scoped_lock const lock{mutex};
    if (rest.size() < bytes)
    {
        auto slab = mapAligned(kHugePage, operation);
        makeShared(static_cast<char*>(slab.get()), kHugePage, operation);
        Unmap{rest.size()}(rest.data());
        rest = {static_cast<char*>(slab.release()), kHugePage};
    }
    return {std::exchange(rest, rest.subspan(bytes)).data(), Unmap{bytes, ForkHook::getForkCount()}};
}

HostPages mapFor(OnFork onFork, std::size_t bytes, std::string_view operation)
{
    if (onFork == OnFork::kSHARED && bytes <= kLargestPiece)
    {
        return cutSharedPiece(bytes, operation);
    }
    auto pages = mapAligned(bytes, operation);
    if (onFork == OnFork::kSHARED)
    {
        makeShared(static_cast<char*>(pages.get()), bytes, operation);
    }
    else
    {
        madvise(pages.get(), bytes, MADV_DONTFORK);
    }
    return pages;
}

//! Most kernels give shared memory a huge page only when asked to collapse one, which needs a small page in it. Before
//! Linux 6.1 that fails, and small pages serve.
void askForHugePages(char* begin, std::size_t bytes)
{
    constexpr int kCollapse = 25; // MADV_COLLAPSE, which glibc names from 2.37 on.
    auto const slab = slabSize(bytes);
    parallelFor((bytes + slab - 1) / slab,
        [=](std::size_t index)
        {
            auto* const first = begin + index * slab;
            auto const whole = std::min(slab, bytes - index * slab) / kHugePage * kHugePage;
            for (std::size_t at = 0; at < whole; at += kHugePage)
            {
                static_cast<char volatile*>(first)[at] = 0;
            }
            // One call for the whole slab, since each call first waits for the kernel's page lists on every core.
            madvise(first, whole, kCollapse);
        });
}

//! A policy that the user chose, as with numactl, stands. Containers often refuse both calls.
void preferNode(void* address, std::size_t bytes, int node)
{
    constexpr int kWordBits = 64;
    constexpr int kMostNodes = 1024;
    int policy = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL);
    if (node >= 0 && node < kMostNodes && policy == MPOL_DEFAULT)
    {
        std::array<std::uint64_t, kMostNodes / kWordBits> nodes{};
        nodes[node / kWordBits] = std::uint64_t{1} << (node % kWordBits);
        syscall(SYS_mbind, address, bytes, long{MPOL_PREFERRED}, nodes.data(), kMostNodes + 1UL, 0UL);
    }
}

//! The driver would fault the pages in on one thread. Plain stores are four times as quick as MADV_POPULATE_WRITE.
void touch(char volatile* begin, std::size_t bytes)
{
    parallelFor((bytes + kHugePage - 1) / kHugePage,
        [=, step = hostPageSize()](std::size_t piece)
        {
            for (auto at = piece * kHugePage; at < std::min((piece + 1) * kHugePage, bytes); at += step)
            {
                begin[at] = 0;
            }
        });
}

} // namespace

bool isHostCheckDue(std::size_t bytes) noexcept
{
    return bytes != 0 && (gUncheckedHostBytes += std::min(bytes, kHostCheckInterval)) >= kHostCheckInterval;
}

std::string describeHostShortage(std::size_t bytes)
{
    auto const needed = bytes + bytes / 256 + kHostCheckInterval;
    auto const room = readMemoryRoom();
    if (!room || needed <= room->bytes)
    {
        gUncheckedHostBytes = 0;
        return {};
    }
    return formatText("that takes {} with a margin, and {} has {} available", formatByteSize(needed), room->owner,
        formatByteSize(room->bytes));
}

std::size_t hostPageSize() noexcept
{
    return static_cast<std::size_t>(getpagesize());
}

void Unmap::operator()(void* address) const noexcept
{
    // Unmapping a piece frees no memory until the whole slab is unmapped, so we also remove its pages. We leave them if
    // the process has forked since the cut, because the child would lose them too. A refusal only delays their release.
    if (forkCount == ForkHook::getForkCount())
    {
        madvise(address, bytes, MADV_REMOVE);
    }
    if (bytes > 0)
    {
        munmap(address, bytes);
    }
}

void requireHostRoom(std::size_t bytes, std::string_view operation)
{
    claimRoom(bytes, operation);
}

HostPages mapHostPages(std::size_t bytes, OnFork onFork, int numaNode, std::string_view operation)
{
    auto const claim = claimRoom(bytes, operation);
    auto pages = mapFor(onFork, bytes, operation);
    auto* const begin = static_cast<char*>(pages.get());
    if (bytes >= kHugePage)
    {
        madvise(pages.get(), bytes, MADV_HUGEPAGE);
    }
    preferNode(pages.get(), bytes, numaNode);
    if (onFork == OnFork::kSHARED && bytes >= kHugePage)
    {
        askForHugePages(begin, bytes);
    }
    touch(begin, bytes);
    return pages;
}

} // namespace tensorhold
