// Applies a mutant to an array. The mutant is a row of the table in audit/changes.py, sent as text.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

namespace opvet {

class Change {
 public:
  enum Number { kDouble, kFloat, kHalf, kBFloat16, kInteger };

  explicit Change(const char* row) {
    sscanf(row, "%7s %lf %lf %lf %lf %lf %lf", operation_, &start_, &stop_, &amounts_[kDouble],
           &amounts_[kFloat], &amounts_[kHalf], &amounts_[kBFloat16]);
  }

  // Calls `set(place, value)` for each element that gets another value.
  template <typename Set>
  void Apply(const std::vector<double>& values, Number number, const Set& set) const {
    const std::string_view operation = operation_;
    const int64_t size = values.size();
    int64_t start = std::min<int64_t>(start_ * size, size - 1), stop = stop_ * size;
    if (start_ == stop_) stop = start + (size > 1 || (0 < start_ && start_ < 1));
    if (operation == "tail") start = size < amounts_[0] ? size : size - size % int(amounts_[0]);
    const double typical = operation == "move" ? Typical(values) : 0;
    for (int64_t at = std::max<int64_t>(start, 0); at < std::min(stop, size); ++at) {
      double value = values[at];
      if (operation == "zero" || operation == "tail") {
        value = 0;
      } else if (operation == "roll") {
        value = values[(at + size - 1) % size];
      } else if (number != kInteger) {
        value = OfFloat(operation, value, amounts_[number], typical);
      } else if (operation == "move") {
        value += std::fmod(value, 2) ? -1 : 1;
      }
      if (value != values[at]) set(at, value);
    }
  }

 private:
  static double OfFloat(std::string_view operation, double value, double amount, double typical) {
    if (operation == "move") {
      return std::isfinite(value) ? value + amount * std::max(std::fabs(value), typical) : 1;
    }
    if (operation == "round") {
      int exponent;
      const double fraction = std::frexp(value, &exponent);
      return std::ldexp(std::nearbyint(std::ldexp(fraction, amount)), exponent - amount);
    }
    return operation == "scale" ? value * (1 + amount) : operation == "nan" ? NAN : value;
  }

  // Returns the median of the finite magnitudes that are not zero.
  static double Typical(const std::vector<double>& values) {
    std::vector<double> sizes;
    for (const double each : values) {
      if (each != 0 && std::isfinite(each)) sizes.push_back(std::fabs(each));
    }
    if (sizes.empty()) return 1;
    const auto middle = sizes.begin() + (sizes.size() - 1) / 2;
    std::nth_element(sizes.begin(), middle, sizes.end());
    return *middle;
  }

  char operation_[8] = "";
  double start_ = 0, stop_ = 0, amounts_[kInteger] = {};
};

}  // namespace opvet
