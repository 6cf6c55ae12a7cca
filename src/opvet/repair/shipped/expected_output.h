// Compares a kernel's outputs with expected values. It needs only GoogleTest.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace expected {

inline std::string Load(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

// `dtype` is NumPy's name for a type, such as "float16" or "int32".
inline size_t SizeOf(const std::string& dtype) {
  return dtype == "bool" ? 1 : std::stoi(dtype.substr(dtype.find_first_of("123456789"))) / 8;
}

inline std::vector<long double> Decode(const std::string& bytes, const std::string& dtype) {
  const size_t size = SizeOf(dtype);
  const int unused = 64 - 8 * size;
  std::vector<long double> values;
  for (size_t at = 0; at + size <= bytes.size(); at += size) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[at], size);
    values.push_back(bits);
  }
  if (dtype[0] == 'i') {
    for (auto& value : values) value = int64_t(uint64_t(value) << unused) >> unused;
  } else if (dtype.find("float") != std::string::npos) {
    const int digits = size == 8 ? 52 : size == 4 ? 23 : dtype == "float16" ? 10 : 7;
    const int top = (1 << (8 * size - 1 - digits)) - 1;
    for (auto& value : values) {
      const uint64_t bits = value, one = uint64_t{1} << digits, fraction = bits % one;
      const int exponent = bits >> digits & top;
      const double whole = exponent ? one + fraction : 2 * fraction;
      value = exponent < top ? std::ldexp(whole, exponent - top / 2 - digits)
                             : (fraction ? NAN : INFINITY);
      if (bits >> (8 * size - 1)) value = -value;
    }
  }
  return values;
}

// An element may be off by a share of its own size, or of a typical one if that is more.
// `slack` multiplies that share. Integers must be equal, or with any slack be within 1.
inline testing::AssertionResult Close(const std::string& actual, const std::string& wanted,
                                      const std::string& dtype, int slack = 1) {
  if (actual.empty() || actual.size() != wanted.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, expected " << wanted.size();
  }
  const int digits = dtype == "bfloat16"  ? 6
                     : dtype == "float16" ? 9
                     : dtype == "float32" ? 13
                                          : 40;
  const bool floating = dtype.find("float") != std::string::npos;
  const std::vector<long double> got = Decode(actual, dtype), want = Decode(wanted, dtype);
  std::vector<long double> sizes;
  for (long double each : want) {
    if (std::isfinite(each) && each != 0) sizes.push_back(std::fabs(each));
  }
  std::nth_element(sizes.begin(), sizes.begin() + sizes.size() / 2, sizes.end());
  const long double typical = sizes.empty() ? 0 : sizes[sizes.size() / 2];
  size_t wrong = 0, first = 0;
  for (size_t at = 0; at < want.size(); ++at) {
    if (got[at] == want[at] || (std::isnan(got[at]) && std::isnan(want[at]))) continue;
    const long double size = std::max(std::fabs(want[at]), typical);
    const long double bound = floating ? slack * std::ldexp(size, -digits) : slack > 1;
    if (std::isfinite(want[at]) && std::fabs(got[at] - want[at]) <= bound) continue;
    if (wrong++ == 0) first = at;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong << " of " << want.size() << " elements are wrong. Element " << first << " is "
         << got[first] << ", expected " << want[first];
}

inline testing::AssertionResult FilesMatch(const std::string& actual, const std::string& wanted,
                                           const std::string& dtype, int slack = 1) {
  return Close(Load(actual), Load(wanted), dtype, slack);
}

inline testing::AssertionResult MatchesFile(const void* output, size_t bytes,
                                            const std::string& wanted, const std::string& dtype,
                                            int slack = 1) {
  std::string actual(bytes, 0);
  std::memcpy(&actual[0], output, bytes);
  return Close(actual, Load(wanted), dtype, slack);
}

inline bool FillFromFile(void* input, size_t bytes, const std::string& path) {
  const std::string content = Load(path);
  std::memcpy(input, content.data(), std::min(bytes, content.size()));
  return content.size() == bytes;
}

// Marks the start of each output before a launch, to show afterwards that the kernel wrote one.
class Marks {
 public:
  explicit Marks(std::initializer_list<void*> outputs) : outputs_(outputs) {
    for (void* each : outputs_) std::memcpy(each, kMark, 4);
  }

  testing::AssertionResult Overwritten() const {
    for (void* each : outputs_) {
      if (std::memcmp(each, kMark, 4) != 0) return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "no output was written";
  }

 private:
  static constexpr const char* kMark = "\xa5\x5a\xc3\x3c";
  std::vector<void*> outputs_;
};

// One launch, held to a Python function. Name its inputs and outputs in the function's order, call
// Prepare before the launch, and Matches after it.
class Reference {
 public:
  // `function` is MODULE:NAME, or FILE.py:NAME with a path from this folder. `attributes` is JSON.
  explicit Reference(const std::string& function, const std::string& attributes = "{}") {
    const std::string header = __FILE__, script = header.substr(0, header.size() - 1) + "py";
    command_ = "python3" + Word(script) + Word(function) + Word(attributes);
  }

  ~Reference() {
    for (size_t at = 0; at < tensors_.size(); ++at) std::remove(File(at).c_str());
  }

  // An input that the test has filled.
  void Input(void* data, const std::string& dtype, const std::vector<size_t>& shape) {
    const size_t bytes = Add("input", data, dtype, shape);
    std::ofstream(File(tensors_.size() - 1), std::ios::binary)
        .write(static_cast<char*>(data), bytes);
  }

  // An input that Prepare fills, with the same values in every run.
  void RandomInput(void* data, const std::string& dtype, const std::vector<size_t>& shape,
                   double low, double high) {
    Add("random", data, dtype, shape);
    command_ += ":" + std::to_string(low) + ":" + std::to_string(high);
  }

  void AbsentInput() { Add("absent", nullptr, "bool", {}); }

  void Output(void* data, const std::string& dtype, size_t count, int slack = 1) {
    Add("output", data, dtype, {count});
    tensors_.back().slack = slack;
  }

  void UnusedOutput() { Add("unused", nullptr, "bool", {}); }

  testing::AssertionResult Prepare() {
    bool ready = std::system(command_.c_str()) == 0;
    for (size_t at = 0; ready && at < tensors_.size(); ++at) {
      const Tensor& each = tensors_[at];
      if (each.role == "random") ready = FillFromFile(each.data, each.bytes, File(at));
    }
    return testing::AssertionResult(ready) << command_;
  }

  testing::AssertionResult Matches() const {
    for (size_t at = 0, number = 0; at < tensors_.size(); ++at) {
      const Tensor& each = tensors_[at];
      if (each.role != "output") continue;
      auto result = MatchesFile(each.data, each.bytes, File(at), each.dtype, each.slack);
      if (!result) return result << ", in output " << number;
      ++number;
    }
    return testing::AssertionSuccess();
  }

 private:
  struct Tensor {
    std::string role, dtype;
    void* data;
    size_t bytes;
    int slack;
  };

  static std::string File(size_t tensor) { return "expected_" + std::to_string(tensor) + ".bin"; }

  static std::string Word(const std::string& text) {
    std::string word = " '";
    for (char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
    return word + "'";
  }

  size_t Add(const std::string& role, void* data, const std::string& dtype,
             const std::vector<size_t>& shape) {
    size_t bytes = SizeOf(dtype);
    command_ += " " + role + ":" + dtype + ":";
    for (size_t length : shape) {
      bytes *= length;
      command_ += std::to_string(length) + ",";
    }
    tensors_.push_back({role, dtype, data, bytes, 1});
    return bytes;
  }

  std::string command_;
  std::vector<Tensor> tensors_;
};

}  // namespace expected
