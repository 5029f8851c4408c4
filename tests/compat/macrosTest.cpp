// One header, as callers expect, for the manager, the tensors, the streams, the macros, `half` and <optional>.
#include "tensorrt_llm/runtime/bufferManager.h"

#include "support/expect.h"

using namespace tensorrt_llm::runtime;
namespace tc = tensorrt_llm::common;

namespace
{

TEST(CompatBufferManager, ItsHeaderAloneServesAProgram)
{
    ASSERT_GT(tc::getDeviceCount(), 0);
    auto stream = std::make_shared<CudaStream>();
    BufferManager manager(stream);
    std::vector<half> const input{half(0.5F), half(-2.0F)};
    std::optional<ITensor::SharedPtr> output;
    IBuffer::SharedPtr onGpu = manager.copyFrom(input, MemoryType::kGPU);
    output = BufferManager::pinned(ITensor::makeShape({2, 1}), nvinfer1::DataType::kHALF);
    manager.copy(*onGpu, **output);
    stream->synchronize();
    EXPECT_EQ(static_cast<float>(bufferCastOrNull<half>(output)[1]), -2.0F);
    EXPECT_EQ(tc::getDevice(), stream->getDevice());
}

TEST(CompatMacros, ChecksThrowWithTheConditionOrTheMessageAndThePlace)
{
    int const size = 7;
    EXPECT_THROW_WITH(TLLM_CHECK(size % 2 == 0), tc::TllmException, "size % 2 == 0", "macrosTest.cpp:");
    EXPECT_THROW_WITH(
        TLLM_CHECK_WITH_INFO(size < 5, "%d is above %s", size, "five"), tc::TllmException, "7 is above five");
    EXPECT_THROW_WITH(TLLM_CHECK_WITH_INFO(false, "plain"), tc::TllmException, "plain");
    EXPECT_THROW_WITH(TLLM_THROW("size %d", size), tc::TllmException, "size 7", "macrosTest.cpp:");
    EXPECT_THROW_WITH(TLLM_THROW(std::string{"100%s"}), std::runtime_error, "100%s");
}

TEST(CompatMacros, APassingCheckEvaluatesItsConditionOnceAndItsMessageNever)
{
    int conditions = 0;
    int messages = 0;
    TLLM_CHECK(++conditions);
    TLLM_CHECK_WITH_INFO(++conditions, "%d", ++messages);
    TLLM_CHECK(std::make_shared<int>());
    TLLM_CUDA_CHECK((++conditions, cudaSuccess));
    TLLM_CU_CHECK((++conditions, CUDA_SUCCESS));
    EXPECT_EQ(conditions, 4);
    EXPECT_EQ(messages, 0);
}

TEST(CompatMacros, CudaChecksNameTheCallAndTheError)
{
    CUdevice device{};
    EXPECT_THROW_WITH(TLLM_CU_CHECK(cuDeviceGet(&device, 999)), tc::TllmException, "cuDeviceGet(&device, 999)",
        "CUDA_ERROR_INVALID_DEVICE", "macrosTest.cpp:");
    EXPECT_THROW(TLLM_CU_CHECK(CUDA_ERROR_OUT_OF_MEMORY), tensorhold::OutOfMemory);
    auto const call = [](int code) { return static_cast<cudaError_t>(code); };
    EXPECT_THROW_WITH(TLLM_CUDA_CHECK(call(1)), tc::TllmException, "call(1)", "cudaErrorInvalidValue");
    EXPECT_THROW(TLLM_CUDA_CHECK(cudaErrorMemoryAllocation), tensorhold::OutOfMemory);
}

TEST(CompatMacros, LogsAreWrittenAndEvaluatedOnlyAtTheirLevel)
{
    auto const level = tensorhold::getLogLevel();
    tensorhold::setLogLevel(tensorhold::LogLevel::kINFO);
    testing::internal::CaptureStderr();
    int written = 0;
    TLLM_LOG_TRACE("trace %d", ++written);
    TLLM_LOG_DEBUG("debug %d", ++written);
    TLLM_LOG_INFO("info %d", ++written);
    TLLM_LOG_WARNING("warning %d", ++written);
    TLLM_LOG_ERROR("no values");
    TLLM_LOG_EXCEPTION(std::runtime_error{"100%s wrong"});
    tensorhold::setLogLevel(level);
    EXPECT_TRUE(tensorhold::test::containsAll(
        testing::internal::GetCapturedStderr(), {"info 1", "warning 2", "no values", "100%s wrong"}));
}

} // namespace
