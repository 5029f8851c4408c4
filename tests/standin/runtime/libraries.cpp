// The calls with which PyTorch sets up cuBLAS's workspace and cuDNN's dropout state. They succeed and do nothing, so
// that tests can see how PyTorch allocates those. The types are simplified, since the libraries' headers may be absent.

#include <cstddef>

namespace
{

constexpr int kSuccess = 0;

int makeHandle(void** handle)
{
    static int object = 0;
    *handle = &object;
    return kSuccess;
}

} // namespace

extern "C"
{
    int cublasCreate_v2(void** handle) // NOLINT(readability-identifier-naming)
    {
        return makeHandle(handle);
    }

    int cublasLtCreate(void** handle)
    {
        return makeHandle(handle);
    }

    int cublasSetStream_v2(void* /*handle*/, void* /*stream*/) // NOLINT(readability-identifier-naming)
    {
        return kSuccess;
    }

    // NOLINTNEXTLINE(readability-identifier-naming)
    int cublasSetWorkspace_v2(void* /*handle*/, void* /*workspace*/, std::size_t /*bytes*/)
    {
        return kSuccess;
    }

    int cublasSetMathMode(void* /*handle*/, int /*mode*/)
    {
        return kSuccess;
    }

    int cudnnCreate(void** handle)
    {
        return makeHandle(handle);
    }

    int cudnnSetStream(void* /*handle*/, void* /*stream*/)
    {
        return kSuccess;
    }

    int cudnnDropoutGetStatesSize(void* /*handle*/, std::size_t* bytes)
    {
        *bytes = std::size_t{1} << 20;
        return kSuccess;
    }

    int cudnnCreateDropoutDescriptor(void** descriptor)
    {
        return makeHandle(descriptor);
    }

    int cudnnSetDropoutDescriptor(void* /*descriptor*/, void* /*handle*/, float /*dropout*/, void* /*state*/,
        std::size_t /*bytes*/, unsigned long long /*seed*/)
    {
        return kSuccess;
    }

    int cudnnDestroyDropoutDescriptor(void* /*descriptor*/)
    {
        return kSuccess;
    }
}
