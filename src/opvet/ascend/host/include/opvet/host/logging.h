// Checks and logs. An error is kept as the reason for a refusal; all lower levels are dropped.
#pragma once

#include "opvet/host/tensors.h"

namespace opvet::host {

void LogFormatted(const char* file, int line, const char* format, ...);

// Converts an argument to something that printf can take.
template <typename T>
auto Printable(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value.c_str();
  } else if constexpr (std::is_class_v<T>) {
    return "?";
  } else {
    return value;
  }
}

template <typename Format, typename... Arguments>
void LogError(const char* file, int line, const Format& format, const Arguments&... arguments) {
  LogFormatted(file, line, Printable(format), Printable(arguments)...);
}

struct Text {
  Text(const char* text) : text(text ? text : "") {}
  Text(const std::string& text) : text(text) {}
  Text(const ge::AscendString& text) : text(text.GetString()) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
  Text(T number) : text(std::to_string(number)) {}

  std::string text;
};

void LogInvalid(const char* file, int line, const char* what, const char* link, const Text& name,
                const Text& found, const Text& rest);

}  // namespace opvet::host

namespace Ops::Base {

std::string ToString(ge::DataType type);
std::string ToString(ge::Format format);
std::string ToString(const gert::Shape& shape);
std::string ToString(const std::vector<const gert::Shape*>& shapes);

}  // namespace Ops::Base

#ifndef likely
#define likely(condition) (condition)
#define unlikely(condition) (condition)
#endif

#define OP_LOGD(...) static_cast<void>(0)
#define OP_LOGI OP_LOGD
#define OP_LOGW OP_LOGD
#define OP_EVENT OP_LOGD
#define OP_LOGE(who, ...) opvet::host::LogError(__FILE__, __LINE__, __VA_ARGS__)
#define OP_LOGE_WITHOUT_REPORT OP_LOGE
#define D_OP_LOGD OP_LOGD
#define D_OP_LOGI OP_LOGD
#define D_OP_LOGW OP_LOGD
#define D_OP_LOGE OP_LOGE
#define REPORT_INNER_ERR_MSG OP_LOGD

#define OP_CHECK_IF(condition, log, action) \
  do {                                      \
    if (condition) {                        \
      log;                                  \
      action;                               \
    }                                       \
  } while (false)

#define OP_CHECK_NULL_WITH_CONTEXT(context, pointer)                          \
  OP_CHECK_IF((pointer) == nullptr, OP_LOGE(context, "%s is null", #pointer), \
              return ge::GRAPH_FAILED)

// Each of these takes the operator, an argument's name and what was found. Then comes what was
// expected, or a reason.
#define OPVET_LOG_EXPECTED(what, who, ...) \
  opvet::host::LogInvalid(__FILE__, __LINE__, what, ", and should be ", __VA_ARGS__)
#define OPVET_LOG_REASON(what, who, ...) \
  opvet::host::LogInvalid(__FILE__, __LINE__, what, ": ", __VA_ARGS__)

#define OP_LOGE_FOR_INVALID_DTYPE(...) OPVET_LOG_EXPECTED("dtype", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_FORMAT(...) OPVET_LOG_EXPECTED("format", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPE(...) OPVET_LOG_EXPECTED("shape", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPEDIM(...) OPVET_LOG_EXPECTED("rank", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZE(...) OPVET_LOG_EXPECTED("size", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_LISTSIZE(...) OPVET_LOG_EXPECTED("length", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_STRIDE(...) OPVET_LOG_EXPECTED("stride", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_TENSORNUM(...) OPVET_LOG_EXPECTED("count", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_VALUE(...) OPVET_LOG_EXPECTED("value", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_ATTR(...) OPVET_LOG_EXPECTED("value", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_ATTR_SIZE(...) OPVET_LOG_EXPECTED("length", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_INPUT_DTYPE(...) OPVET_LOG_EXPECTED("dtype", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_INPUT_FORMAT(...) OPVET_LOG_EXPECTED("format", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_INPUT_SHAPE(...) OPVET_LOG_EXPECTED("shape", __VA_ARGS__)
#define OP_LOGE_WITH_INVALID_INPUT_SHAPESIZE(...) OPVET_LOG_EXPECTED("size", __VA_ARGS__)

#define OP_LOGE_FOR_INVALID_DTYPE_WITH_REASON(...) OPVET_LOG_REASON("dtype", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_FORMAT_WITH_REASON(...) OPVET_LOG_REASON("format", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPE_WITH_REASON(...) OPVET_LOG_REASON("shape", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPEDIM_WITH_REASON(...) OPVET_LOG_REASON("rank", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_SHAPESIZE_WITH_REASON(...) OPVET_LOG_REASON("size", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_LISTSIZE_WITH_REASON(...) OPVET_LOG_REASON("length", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_TENSORNUMS_WITH_REASON(...) OPVET_LOG_REASON("count", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_VALUE_WITH_REASON(...) OPVET_LOG_REASON("value", __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_DTYPES_WITH_REASON OP_LOGE_FOR_INVALID_DTYPE_WITH_REASON
#define OP_LOGE_FOR_INVALID_FORMATS_WITH_REASON OP_LOGE_FOR_INVALID_FORMAT_WITH_REASON
#define OP_LOGE_FOR_INVALID_SHAPES_WITH_REASON OP_LOGE_FOR_INVALID_SHAPE_WITH_REASON
#define OP_LOGE_FOR_INVALID_SHAPEDIMS_WITH_REASON OP_LOGE_FOR_INVALID_SHAPEDIM_WITH_REASON
#define OP_LOGE_FOR_INVALID_SHAPESIZES_WITH_REASON OP_LOGE_FOR_INVALID_SHAPESIZE_WITH_REASON
#define OP_LOGE_FOR_INVALID_VALUES_WITH_REASON OP_LOGE_FOR_INVALID_VALUE_WITH_REASON

#define OP_LOGE_FOR_INVALID_ARGUMENT_WITH_REASON(who, name, reason) \
  OP_LOGE(who, "%s is invalid: %s", name, reason)
#define OP_LOGE_FOR_INVALID_CONFIG(who, file, ...) OPVET_LOG_EXPECTED("setting", who, __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_CONFIG_WITH_REASON(who, file, ...) \
  OPVET_LOG_REASON("setting", who, __VA_ARGS__)
#define OP_LOGE_FOR_INVALID_CONFIGS_WITH_REASON OP_LOGE_FOR_INVALID_CONFIG_WITH_REASON
#define OP_LOGE_WITH_INVALID_INPUT(who, name) OP_LOGE(who, "%s is invalid", name)
