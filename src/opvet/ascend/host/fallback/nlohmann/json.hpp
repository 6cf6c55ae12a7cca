// Reads JSON where the nlohmann library is not installed. Host code and its tests use little of it.
#pragma once

#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace nlohmann {

class json {
 public:
  enum class value_t { null, object, array, string, boolean, number_integer, number_float };
  using exception = std::runtime_error;

  static json parse(const std::string& text) {
    const char* at = text.c_str();
    json value = ReadValue(at);
    if (NextLetter(at) != '\0') throw exception("JSON goes on after its value");
    return value;
  }

  value_t type() const { return type_; }
  bool is_null() const { return type_ == value_t::null; }
  bool is_object() const { return type_ == value_t::object; }
  bool is_array() const { return type_ == value_t::array; }
  bool is_string() const { return type_ == value_t::string; }
  bool is_boolean() const { return type_ == value_t::boolean; }
  bool is_number_integer() const { return type_ == value_t::number_integer; }
  bool is_number() const { return is_number_integer() || type_ == value_t::number_float; }

  bool operator==(const char* text) const { return is_string() && text_ == text; }
  bool operator!=(const char* text) const { return !(*this == text); }

  size_t size() const { return is_object() || is_array() ? items_.size() : !is_null(); }
  bool empty() const { return size() == 0; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  bool contains(const std::string& key) const { return places_.count(key); }
  size_t count(const std::string& key) const { return places_.count(key); }
  const json& at(const std::string& key) const { return items_[places_.at(key)]; }

  // A key that is lacking gives null.
  template <typename Key>
  const json& operator[](const Key& key) const {
    static const json null;
    if constexpr (std::is_integral_v<Key>) {
      return items_.at(key);
    } else {
      return contains(key) ? at(key) : null;
    }
  }

  template <typename T>
  T get() const {
    T value{};
    get_to(value);
    return value;
  }
  operator std::string() const { return get<std::string>(); }
  template <typename T,
            typename = std::enable_if_t<std::is_arithmetic_v<T> && !std::is_same_v<T, char>>>
  operator T() const {
    return get<T>();
  }

  void get_to(std::string& text) const {
    if (!is_string()) throw exception("A JSON value is no string");
    text = text_;
  }
  template <typename T>
  std::enable_if_t<std::is_arithmetic_v<T>> get_to(T& number) const {
    if (!is_number() && !is_boolean()) throw exception("A JSON value is no number");
    number = static_cast<T>(number_);
  }
  template <typename T>
  void get_to(std::vector<T>& list) const {
    if (!is_array()) throw exception("A JSON value is no array");
    list.clear();
    for (const json& item : items_) list.push_back(item.get<T>());
  }
  template <typename T>
  void get_to(std::map<std::string, T>& members) const {
    if (!is_object()) throw exception("A JSON value is no object");
    for (const auto& [key, place] : places_) members[key] = items_[place].template get<T>();
  }

 private:
  static char NextLetter(const char*& at) { return *(at += strspn(at, " \t\r\n")); }

  static bool Take(const char*& at, const char* word) {
    NextLetter(at);
    if (strncmp(at, word, strlen(word)) != 0) return false;
    at += strlen(word);
    return true;
  }

  static void Expect(const char*& at, const char* word) {
    if (!Take(at, word)) throw exception(std::string("JSON lacks ") + word);
  }

  static std::string ReadString(const char*& at) {
    Expect(at, "\"");
    std::string text;
    for (; *at && *at != '"'; ++at) {
      if (*at == '\\' && !memchr("\"\\/", *++at, 3)) throw exception("opvet reads no such escape");
      text += *at;
    }
    Expect(at, "\"");
    return text;
  }

  void ReadItems(const char*& at, const char* closer) {
    if (Take(at, closer)) return;
    do {
      if (is_object()) {
        places_[ReadString(at)] = items_.size();
        Expect(at, ":");
      }
      items_.push_back(ReadValue(at));
    } while (Take(at, ","));
    Expect(at, closer);
  }

  static json ReadValue(const char*& at) {
    json value;
    if (Take(at, "{")) {
      value.type_ = value_t::object;
      value.ReadItems(at, "}");
    } else if (Take(at, "[")) {
      value.type_ = value_t::array;
      value.ReadItems(at, "]");
    } else if (*at == '"') {
      value.type_ = value_t::string;
      value.text_ = ReadString(at);
    } else if (const bool truth = Take(at, "true"); truth || Take(at, "false")) {
      value.type_ = value_t::boolean;
      value.number_ = truth;
    } else if (!Take(at, "null")) {
      char* end = nullptr;
      value.number_ = strtold(at, &end);
      if (end == at) throw exception("JSON lacks a value");
      const bool is_whole = at + strspn(at, "-0123456789") == end;
      value.type_ = is_whole ? value_t::number_integer : value_t::number_float;
      at = end;
    }
    return value;
  }

  value_t type_ = value_t::null;
  long double number_ = 0;  // It holds any integer of 64 bits.
  std::string text_;
  std::vector<json> items_;
  std::map<std::string, size_t> places_;
};

}  // namespace nlohmann
