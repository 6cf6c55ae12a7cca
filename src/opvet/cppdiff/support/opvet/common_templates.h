// Instantiates the standard templates that nearly every test of tensors uses.
//
// clang compiles what the prelude's module instantiates once, and not again for each file.
// Only standard types may appear here, since no test can change what those instantiations mean.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace opvet::common_templates {

template <typename T>
void UseVector(const T& item) {
  std::vector<T> empty, listed = {item}, sized(1), filled(1, item), copy = listed;
  std::vector<T> ranged(&item, &item + 1), moved = std::move(copy);
  copy = listed;
  copy = std::move(moved);
  copy.reserve(1);
  copy.push_back(item);
  copy.push_back(T(item));
  copy.emplace_back(item);
  for (T& each : copy) each = copy[0];
  const std::vector<T>& fixed = copy;
  for (const T& each : fixed) copy.at(0) = fixed.empty() ? each : fixed[0];
  *copy.data() = *fixed.data();
}

template <typename T>
void UseOptional(const T& item) {
  std::optional<T> empty, none = std::nullopt, copied = item, moved = T(item);
  empty = empty.has_value() ? *empty : none.value_or(T(item));
  if (const std::optional<T>& fixed = copied) moved.value() = fixed.value() + *fixed;
}

inline void UseAll(const std::string& text, char* letters) {
  std::string copy = text, literal = "", counted(letters, 1), filled(1, ' ');
  copy = std::to_string(0) + std::to_string(0u) + std::to_string(0l) + std::to_string(0ul);
  copy = text + text + text + "" + ' ' + ("" + text) + (text + "") + ("" + std::string(text));
  copy = literal = "";
  ((copy += text) += "") += ' ';
  copy[0] = text == literal || text == "" || text < literal || text.find("") || text.find(text);
  std::ostringstream stream;
  stream << text.substr(0) << std::string_view(text) << std::string(std::string_view(text));
  copy = stream.str();
  UseVector(text);
  UseVector<std::int64_t>(0);
  UseVector<int>(0);
  UseVector<float>(0);
  UseOptional<bool>(false);
  UseOptional<std::int64_t>(0);
  std::shared_ptr<int> shared, other = shared;
  shared = other;
  // Paddle's headers register their types in such a map, in every file that includes them.
  std::map<std::string, std::int8_t> numbers;
  numbers[text] = 0;
}

}  // namespace opvet::common_templates
