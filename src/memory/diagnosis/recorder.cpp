#include "memory/diagnosis/recorder.h"

#include "core/descriptor.h"
#include "core/environment.h"
#include "core/fail.h"
#include "core/fileLock.h"
#include "core/forkWatch.h"
#include "memory/pool/owners.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/diagnosis.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <system_error>

namespace tensorhold
{
namespace
{

using detail::pool::PoolEvent;

//! Whether a spreadsheet may find a formula in `name`: at its start, or after a semicolon, which ends a cell in many
//! countries' settings. Blanks and quotes may be dropped from before the formula's sign.
bool couldHoldFormula(std::string_view name)
{
    // The signs, also at full width, and the blanks beyond ASCII. The last entry begins U+2000 to U+203F.
    constexpr std::array kStarts{
        "=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20", "\u00A0", "\u3000", "\uFEFF", "\xE2\x80"};
    name.remove_prefix(std::min(name.find_first_not_of(" \""), name.size()));
    auto const semicolon = name.find(';');
    return std::ranges::any_of(kStarts, [name](char const* start) { return name.starts_with(start); })
        || (semicolon != std::string_view::npos && couldHoldFormula(name.substr(semicolon + 1)));
}

//! An apostrophe at the start of a cell makes a spreadsheet keep it as text.
std::string addApostrophes(std::string_view name)
{
    std::string guarded{'\''};
    for (char const each : name)
    {
        guarded += each;
        if (each == ';')
        {
            guarded += '\'';
        }
    }
    return guarded;
}

std::string toCsvCell(std::string const& name)
{
    constexpr auto* kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    if (name.find_first_not_of(kPlain) == std::string::npos)
    {
        return name;
    }
    std::string cell{'"'};
    for (char const each : name)
    {
        cell.append(each == '"' ? 2 : 1, each);
    }
    return cell + '"';
}

//! Only whole rows reach the file, so that the log of a killed process can be read.
class TraceFile
{
public:
    explicit TraceFile(std::string path)
        : mPath{std::move(path)}
    {
        // Ranks and workers inherit the variable.
        if (!tryOpen() && (mPath += formatText(".{}", getpid()), !tryOpen()))
        {
            fail("startTrace: another process is recording to {:?}", mPath);
        }
        mRows = "Thread,Time,Action,Pointer,Size,Stream,Tag,Reserved\n";
        flush();
        throwIfIncomplete();
    }

    //! `reservedChange` is that of the row's pool, since its last row.
    void add(PoolEvent const& row, std::ptrdiff_t reservedChange, bool isUrgent)
    {
        constexpr std::array kActions{"allocate", "free", "allocate failure", "free"};
        constexpr std::size_t kBufferBytes = 64 * kKiB;
        auto const now = std::chrono::system_clock::now();
        std::chrono::hh_mm_ss const time{
            std::chrono::floor<std::chrono::microseconds>(now - std::chrono::floor<std::chrono::days>(now))};
        thread_local auto const thread = syscall(SYS_gettid); // glibc 2.28 lacks gettid.
        mReserved += reservedChange;
        // A name may have apostrophes of its own, so a leading zero in the pointer tells the reader of added ones.
        auto const& tag = tagOf(row.tag).name;
        bool const isGuarded = couldHoldFormula(tag);
        mRows += formatText("{},{:02}:{:02}:{:02}.{:06},{},0x{}{:x},{},{},{},{}\n", thread, time.hours().count(),
            time.minutes().count(), time.seconds().count(), time.subseconds().count(),
            kActions[static_cast<std::size_t>(row.kind)], isGuarded ? "0" : "", row.address, row.bytes, row.stream,
            toCsvCell(isGuarded ? addApostrophes(tag) : tag), mReserved);
        if (isUrgent || mRows.size() >= kBufferBytes)
        {
            flush();
        }
    }

    void flush()
    {
        for (std::string_view rest = mRows; !rest.empty() && mFailure.empty();)
        {
            auto const count = ::write(mFile->get(), rest.data(), rest.size());
            if (count < 0 && errno != EINTR)
            {
                mFailure
                    = formatText("the trace {:?} is incomplete: {}", mPath, std::generic_category().message(errno));
                logMessage(LogLevel::kERROR, mFailure);
                static_cast<void>(ftruncate(mFile->get(), mWritten) == 0);
            }
            rest.remove_prefix(count > 0 ? count : 0);
        }
        mWritten += std::ssize(mRows);
        mRows.clear();
    }

    void throwIfIncomplete() const
    {
        if (!mFailure.empty())
        {
            throw Error{mFailure};
        }
    }

    [[nodiscard]] std::string const& getPath() const noexcept
    {
        return mPath;
    }

private:
    bool tryOpen()
    {
        // A named pipe waits here for its reader. Within FileLock, that wait would hold up every fork.
        Descriptor const awaited{open(mPath.c_str(), O_WRONLY | O_CLOEXEC)};
        mFile = std::make_unique<FileLock>(mPath, O_WRONLY | O_CREAT);
        if (*mFile && mFile->take(LOCK_EX | LOCK_NB) == FileLock::Outcome::kBUSY)
        {
            return false;
        }
        // A pipe or a terminal cannot be truncated.
        if (!*mFile || (ftruncate(mFile->get(), 0) != 0 && errno != EINVAL))
        {
            fail("cannot write the trace {:?}: {}", mPath, std::generic_category().message(errno));
        }
        return true;
    }

    std::string mPath;
    std::unique_ptr<FileLock> mFile;
    std::string mRows;
    off_t mWritten{};
    std::ptrdiff_t mReserved{};
    std::string mFailure;
};

struct Recorder
{
    ForkWatch fork;
    std::mutex control; //!< Held for a whole start or stop, and taken before any pool's lock.
    std::mutex mutex;   //!< Guards the two below, and is taken after a pool's lock.
    std::optional<TraceFile> file;
    bool isExiting{};
    std::atomic<bool> isOn{};

    static Recorder& get()
    {
        static auto& recorder = *[]
        {
            std::atexit([] { get().flushAtExit(); });
            return new Recorder;
        }();
        return recorder;
    }

    //! Static buffers are freed later, so their rows are written one by one.
    void flushAtExit()
    {
        if (!fork.isInherited())
        {
            std::scoped_lock const guard{mutex};
            isExiting = true;
            if (file)
            {
                file->flush();
            }
        }
    }
};

//! Writes one pool's events to the log. A failure is logged, and ends the log.
class PoolRecorder final : public detail::pool::PoolObserver
{
public:
    void notify(PoolEvent const& event, std::size_t reservedBytes) noexcept override
    {
        using enum PoolEvent::Kind;
        if (event.kind == kFAILURE ? event.bytes == mFailedBytes
                                   : event.kind == kPAGES && reservedBytes == mReservedBytes)
        {
            return;
        }
        if (event.kind == kFAILURE || event.kind == kALLOCATE)
        {
            mFailedBytes = event.kind == kFAILURE ? event.bytes : 0;
        }
        auto const change = static_cast<std::ptrdiff_t>(reservedBytes - std::exchange(mReservedBytes, reservedBytes));
        detail::logFailure(
            [&]
            {
                auto& recorder = Recorder::get();
                std::scoped_lock const guard{recorder.mutex};
                recorder.file.value().add(event, change, recorder.isExiting || event.kind == kFAILURE);
            });
    }

private:
    std::size_t mReservedBytes{}; //!< In the last row.
    std::size_t mFailedBytes{};   //!< Of the last failure, until the next success. A retry gets no row of its own.
};

//! Under the recorder's `control`.
void setRecording(bool isOn)
{
    Recorder::get().isOn = isOn;
    for (auto const& pool : detail::pool::listPools())
    {
        pool->setObserver(isOn ? std::make_unique<PoolRecorder>() : nullptr);
    }
}

} // namespace

void recording::follow(detail::pool::Pool& pool)
{
    if (auto& recorder = Recorder::get(); !recorder.fork.isInherited())
    {
        std::scoped_lock const controlling{recorder.control};
        if (recorder.isOn)
        {
            pool.setObserver(std::make_unique<PoolRecorder>());
        }
    }
}

void recording::startFromEnvironment()
{
    [[maybe_unused]] static bool const isDone = []
    {
        auto const path = environment::kTrace.read();
        if (path && !Recorder::get().isOn && !Recorder::get().fork.isInherited())
        {
            startTrace(*path);
        }
        return true;
    }();
}

std::string startTrace(std::string const& path)
{
    auto& recorder = Recorder::get();
    if (recorder.fork.isInherited())
    {
        fail("startTrace: a forked process cannot record; start it with exec or the \"spawn\" method instead");
    }
    if (path.find('\0') != std::string::npos)
    {
        fail("startTrace: a path cannot hold a null character");
    }
    std::scoped_lock const controlling{recorder.control};
    if (recorder.isOn)
    {
        fail("startTrace: the trace {:?} is being written; stop it first", recorder.file.value().getPath());
    }
    std::unique_lock guard{recorder.mutex};
    auto used = recorder.file.emplace(path).getPath();
    guard.unlock();
    setRecording(true);
    return used;
}

void stopTrace()
{
    auto& recorder = Recorder::get();
    if (recorder.fork.isInherited())
    {
        return;
    }
    std::scoped_lock const controlling{recorder.control};
    setRecording(false);
    std::scoped_lock const guard{recorder.mutex};
    if (auto file = std::exchange(recorder.file, std::nullopt))
    {
        file->flush();
        file->throwIfIncomplete();
    }
}

} // namespace tensorhold
