// Writes the JSON in which the host program answers.
#pragma once

#include <cmath>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace opvet::host {

using JsonObject = std::map<std::string, std::string>;

inline std::string Json(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char letter : text) {
    char escaped[8];
    snprintf(escaped, sizeof escaped, "\\u%04x", letter);
    const bool is_plain = letter >= ' ' && letter != '"' && letter != '\\';
    quoted += is_plain ? std::string(1, letter) : escaped;
  }
  return quoted + "\"";
}

inline std::string Json(const char* text) { return Json(std::string(text)); }

// Infinity and NaN are spelt as Python's JSON reader expects.
template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
std::string Json(T number) {
  if constexpr (std::is_same_v<T, bool>) return number ? "true" : "false";
  if constexpr (std::is_integral_v<T>) return std::to_string(number);
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-Infinity" : "Infinity";
  char text[32];
  snprintf(text, sizeof text, "%.16e", static_cast<double>(number));
  return text;
}

// `write` gives the JSON of one item.
template <typename Items, typename Write>
std::string JsonList(const Items& items, Write write) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ",") + write(item);
  return "[" + list + "]";
}

template <typename T>
std::string Json(const std::vector<T>& items) {
  return JsonList(items, [](const T& item) { return Json(item); });
}

// The values are JSON already.
inline std::string Json(const JsonObject& members) {
  std::string object;
  for (const auto& [name, value] : members) {
    object += (object.empty() ? "" : ",") + Json(name) + ":" + value;
  }
  return "{" + object + "}";
}

}  // namespace opvet::host
