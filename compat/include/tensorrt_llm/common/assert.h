#pragma once

#include "tensorrt_llm/common/tllmException.h"

//! The message is as for TLLM_THROW, and is evaluated only on failure.
#define TLLM_CHECK_WITH_INFO(condition, ...)                                              \
    do                                                                                    \
    {                                                                                     \
        if (!(condition))                                                                 \
        {                                                                                 \
            TLLM_THROW("Assertion failed: " + ::tensorhold::common::fmtstr(__VA_ARGS__)); \
        }                                                                                 \
    } while (false)

#define TLLM_CHECK(condition) TLLM_CHECK_WITH_INFO(condition, "%s", #condition)
