#ifndef TENSORHOLD_C_H
#define TENSORHOLD_C_H

/** \file
 * The C interface. It is valid as C99 and as C++11, and needs no header of CUDA's.
 *
 * Every function is thread-safe, and lets no exception out. One that fails leaves its results alone. None depends on
 * the thread's current device, so callers whose tasks move between threads need no care but for the last error. */

/* NOLINTBEGIN(modernize-deprecated-headers,modernize-use-using,readability-identifier-naming) */

#include <stddef.h>
#include <stdint.h>

/* The formatter would indent all that follows. */
/* clang-format off */
#ifdef __cplusplus
extern "C"
{
#endif

#pragma GCC visibility push(default)

/** The version of this interface. It rises when a name, a signature or a struct here changes. */
#define TENSORHOLD_C_VERSION 1

/** Stands for no limit, wherever one is given or reported. */
#define TENSORHOLD_NO_LIMIT ((size_t)-1)

/** The result of a call. After a failure, tensorhold_last_error gives the cause. */
typedef enum tensorhold_status
{
    TENSORHOLD_OK = 0,
    /** A null pointer where a value is needed, or a number that is none of an enum's. */
    TENSORHOLD_INVALID_ARGUMENT = 1,
    /** Memory ran out, or a limit was met. The next request that fits succeeds. */
    TENSORHOLD_OUT_OF_MEMORY = 2,
    /** Any other failed precondition, file operation or CUDA call. */
    TENSORHOLD_ERROR = 3
} tensorhold_status;

/** How serious a message is, from least to most. The last level silences the log. */
typedef enum tensorhold_log_level
{
    TENSORHOLD_LOG_TRACE = 0,
    TENSORHOLD_LOG_DEBUG = 1,
    TENSORHOLD_LOG_INFO = 2,
    TENSORHOLD_LOG_WARNING = 3,
    TENSORHOLD_LOG_ERROR = 4,
    TENSORHOLD_LOG_OFF = 5
} tensorhold_log_level;

/** The same type as cudaStream_t and CUstream. Null is the legacy default stream of the memory's device. */
typedef struct CUstream_st* tensorhold_stream;

/** An open checkpoint. It keeps its files open, and holds none of their data. */
typedef struct tensorhold_checkpoint tensorhold_checkpoint;

/** A DLTensor. Include <dlpack/dlpack.h> first to have its type checked: it cannot be declared without that header. */
#if defined(DLPACK_MAJOR_VERSION) || defined(DLPACK_VERSION)
typedef DLTensor tensorhold_dltensor;
#else
typedef void tensorhold_dltensor;
#endif

/** The memory of one device's pool. */
typedef struct tensorhold_stats
{
    size_t live_bytes;     /**< What live blocks asked for, without those that sleep. */
    size_t reserved_bytes; /**< All of the pool's pages. */
    size_t peak_live_bytes;
    size_t peak_reserved_bytes;
    size_t sleeping_bytes;
    size_t limit;
    size_t pinned_bytes; /**< Of the whole process. */
} tensorhold_stats;

/** A tag's GPU memory, on all devices. */
typedef struct tensorhold_tag_stats
{
    size_t live_bytes; /**< Without those that sleep. */
    size_t peak_bytes;
    size_t reserved_bytes;
    size_t sleeping_bytes;
    size_t backup_bytes; /**< In pinned memory. */
    size_t limit;
    int is_sleepable;
    int is_asleep;
} tensorhold_tag_stats;

/* ---- The library ---- */

/** The release, such as "0.2.0". */
char const* tensorhold_version(void);
/** The TENSORHOLD_C_VERSION that the library was built with. */
int tensorhold_c_version(void);

/** What this thread's last failed call met, or "". Valid until its next one fails. */
char const* tensorhold_last_error(void);

/** A function that gets each message, from one thread at a time, and must not call Tensorhold. */
typedef void (*tensorhold_log_callback)(tensorhold_log_level level, char const* message, void* user);
/** Sends the log to `callback`, or to standard error if that is null. Once this returns, the former callback is not
 * running and is never called again. */
tensorhold_status tensorhold_set_log_callback(tensorhold_log_callback callback, void* user);
/** `level` is a tensorhold_log_level: the least that is logged. */
tensorhold_status tensorhold_set_log_level(int level);

/** The number of GPUs, which is 0 where there is no driver. */
tensorhold_status tensorhold_device_count(int* count);

/* ---- Streams, for a program that has none from CUDA ---- */

/** Makes a stream on `device`. */
tensorhold_status tensorhold_stream_create(int device, tensorhold_stream* stream);
/** Destroys a stream that tensorhold_stream_create made. It does not wait for the stream's work. */
tensorhold_status tensorhold_stream_destroy(tensorhold_stream stream);
/** Waits for the work queued on the stream. `device` says which default stream a null one means. */
tensorhold_status tensorhold_stream_synchronize(int device, tensorhold_stream stream);

/* ---- Memory ---- */

/** GPU memory that `stream` may use at once, aligned to 256 bytes. Null for 0 bytes. It gets the tag of a C++ or Python
 * scope that is open on this thread, if any. */
tensorhold_status tensorhold_allocate(int device, size_t bytes, tensorhold_stream stream, void** block);
/** The same under `tag`, unless that is null. `alignment` is 0, or a power of two up to 2 MiB. */
tensorhold_status tensorhold_allocate_with(
    int device, size_t bytes, size_t alignment, char const* tag, tensorhold_stream stream, void** block);
/** The block's uses must be ordered before this on `stream`, or have been recorded. Null does nothing. */
tensorhold_status tensorhold_free(void* block, tensorhold_stream stream);
/** Says that `stream` uses the block too. Once freed, it is not reused until the work queued there by then is done. */
tensorhold_status tensorhold_record_stream(void const* block, tensorhold_stream stream);

/** Reads the figures of the device's pool. */
tensorhold_status tensorhold_get_stats(int device, tensorhold_stats* stats);
/** Lowers the peaks of the device's pool to what it holds now. */
tensorhold_status tensorhold_reset_peaks(int device);
/** The most bytes that the device's pool reserves, or TENSORHOLD_NO_LIMIT. */
tensorhold_status tensorhold_set_limit(int device, size_t bytes);
/** The most bytes that the process pins, or TENSORHOLD_NO_LIMIT. */
tensorhold_status tensorhold_set_pinned_limit(size_t bytes);
/** Waits for pending frees. Then gives back idle pinned memory, and the device's idle pages beyond `keep_bytes`. */
tensorhold_status tensorhold_trim(int device, size_t keep_bytes);

/* ---- Tags and sleep ---- */

/** Makes the tag if it is new. Once sleepable it stays so. `limit` bounds its live bytes on each device. */
tensorhold_status tensorhold_define_tag(char const* tag, int is_sleepable, size_t limit);
/** Reads a tag's figures. Fails if there is no such tag. */
tensorhold_status tensorhold_get_tag_stats(char const* tag, tensorhold_tag_stats* stats);

/** Waits for all queued work, and gives the tag's GPU memory back. Its blocks keep their addresses, but nothing may
 * touch them until the wake. Without `keep_contents` they then hold zeros. After a failure nothing is lost. */
tensorhold_status tensorhold_sleep(char const* tag, int keep_contents);
/** Gives a sleeping tag its GPU memory again, at the same addresses. It is complete on return. */
tensorhold_status tensorhold_wake(char const* tag);
/** Returns once the transfers are queued, and makes `stream`, which is not null, wait for them. */
tensorhold_status tensorhold_wake_on_stream(char const* tag, tensorhold_stream stream);
/** A sleep and a wake at once, on a card that needs room only for the larger tag. */
tensorhold_status tensorhold_swap(char const* to_sleep, char const* to_wake);

/* ---- Tensors ---- */

/** Copies between tensors of one shape, with any strides and in any memory. With `may_convert`, among floating types
 * or among integer types too. On return kDLCPU memory is finished with, while work on other memory may still be
 * queued. */
tensorhold_status tensorhold_copy(tensorhold_dltensor const* source, tensorhold_dltensor const* destination,
    int may_convert, tensorhold_stream stream);

/** Opens a .safetensors file, an index, a model's folder or a .npy file. It reads only the headers. */
tensorhold_status tensorhold_checkpoint_open(char const* path, tensorhold_checkpoint** checkpoint);
/** Closes the files. Null does nothing. */
void tensorhold_checkpoint_close(tensorhold_checkpoint* checkpoint);
/** The number of stored tensors. */
tensorhold_status tensorhold_checkpoint_count(tensorhold_checkpoint const* checkpoint, size_t* count);
/** Describes a stored tensor as a row-major one on the CPU, with null data and strides. Its name and shape belong to
 * the checkpoint. Any of the three results may be null. */
tensorhold_status tensorhold_checkpoint_describe(tensorhold_checkpoint const* checkpoint, size_t index,
    char const** name, size_t* bytes, tensorhold_dltensor* tensor);
/** Reads the tensors of these names into an array of `count` DLTensors, and converts where a type differs. It
 * follows the work queued on `stream`, and is complete on return. One call for many tensors is quicker than one for
 * each. */
tensorhold_status tensorhold_checkpoint_load(tensorhold_checkpoint const* checkpoint, size_t count,
    char const* const* names, tensorhold_dltensor const* destinations, tensorhold_stream stream);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-deprecated-headers,modernize-use-using,readability-identifier-naming) */

#endif
