#pragma once

#include "tensorhold/core/log.h"
#include "tensorrt_llm/common/assert.h"

//! The message is as for TLLM_THROW, and is evaluated only if its level is written.
#define TENSORHOLD_COMPAT_LOG(level, ...)                                                                       \
    do                                                                                                          \
    {                                                                                                           \
        if (::tensorhold::LogLevel::level >= ::tensorhold::getLogLevel())                                       \
        {                                                                                                       \
            ::tensorhold::logMessage(::tensorhold::LogLevel::level, ::tensorhold::common::fmtstr(__VA_ARGS__)); \
        }                                                                                                       \
    } while (false)

#define TLLM_LOG_TRACE(...) TENSORHOLD_COMPAT_LOG(kTRACE, __VA_ARGS__)
#define TLLM_LOG_DEBUG(...) TENSORHOLD_COMPAT_LOG(kDEBUG, __VA_ARGS__)
#define TLLM_LOG_INFO(...) TENSORHOLD_COMPAT_LOG(kINFO, __VA_ARGS__)
#define TLLM_LOG_WARNING(...) TENSORHOLD_COMPAT_LOG(kWARNING, __VA_ARGS__)
#define TLLM_LOG_ERROR(...) TENSORHOLD_COMPAT_LOG(kERROR, __VA_ARGS__)
#define TLLM_LOG_EXCEPTION(exception) TLLM_LOG_ERROR("%s", (exception).what())
