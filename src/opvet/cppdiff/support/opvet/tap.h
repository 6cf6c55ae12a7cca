// Faults in the results of library calls, for an audit. cppdiff/taps.py puts a tap round each call,
// and OPVET_FAULT="SITE KIND" turns one on.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "opvet/events.h"
#include "opvet/record.h"

namespace opvet {

enum Fault { kNone, kValues, kShape, kDtype, kNothing, kSkip };

inline void Report(const char* what, int site) {
  static thread_local std::set<std::pair<std::string, int>> reported;
  if (reported.emplace(what, site).second) Emit({"tap", what, std::to_string(site)});
}

inline Fault FaultAt(int site) {
  int chosen = -1, kind = kNone;
  if (const char* text = getenv("OPVET_FAULT")) sscanf(text, "%d %d", &chosen, &kind);
  return chosen == site ? static_cast<Fault>(kind) : kNone;
}

// For a call that is a whole statement.
constexpr bool Runs(int site) {
  if (std::is_constant_evaluated()) return true;
  Report("entered", site);
  if (FaultAt(site) != kSkip) return true;
  Report("planted", site);
  return false;
}

template <typename T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;

template <typename T>
concept View = std::is_trivially_copyable_v<T> && requires(T view) {
  view.slice(1, 1);
  view.size();
};

template <typename T>
bool SpoilTensor(T& tensor, Fault fault) {
  if constexpr (requires { tensor.new_ones(tensor.sizes()).transpose(0, -1); }) {
    if (fault == kShape) {
      std::vector<std::int64_t> sizes = {7};
      for (const std::int64_t size : tensor.sizes()) sizes.push_back(size + 1);
      tensor = tensor.new_ones(sizes).transpose(0, -1);
      return true;
    }
  }
  using Dtype = decltype(tensor.scalar_type());
  if constexpr (requires { tensor.toType(Dtype::Double); }) {
    if (fault == kDtype) {
      tensor = tensor.toType(tensor.scalar_type() == Dtype::Double ? Dtype::Int : Dtype::Double);
      return true;
    }
  }
  if constexpr (requires { T().defined(); }) {
    if (fault == kNothing) return tensor = T(), true;
  }
  if (fault != kValues || tensor.numel() == 0) return false;
  if constexpr (requires { tensor = tensor.clone(); }) tensor = tensor.clone();
  // A high bit and a low one change any number, and only the low one is allowed in a bool.
  const std::size_t item = tensor.element_size();
  auto* bytes = static_cast<unsigned char*>(const_cast<void*>(tensor.data_ptr()));
  for (std::size_t at = 0; at < tensor.numel() * item; at += item) {
    bytes[at + item - 1] ^= item == 1 ? 1 : 0x41;
  }
  return true;
}

template <typename T>
bool Spoil(T& value, Fault fault) {
  if constexpr (TensorLike<T>) {
    return SpoilTensor(value, fault);
  } else if (fault != kValues && fault != kShape) {
    return false;
  } else if constexpr (std::is_same_v<T, bool>) {
    value = !value;
  } else if constexpr (std::is_pointer_v<T>) {
    value = nullptr;
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(static_cast<long long>(value) + (fault == kValues ? 1 : -1));
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = fault == kValues ? (value == 0 ? 1 : 0) : value + 1;
  } else if constexpr (View<T>) {
    if (value.size() == 0) return false;
    value = value.slice(fault == kValues, value.size() - 1);
  } else {
    value = fault == kValues ? value + "?" : "";
  }
  return true;
}

struct Tap {
  constexpr explicit Tap(int site) : site(site) {
    if (!std::is_constant_evaluated()) Report("entered", site);
  }
  int site;
};

// Any other type, a reference and void go through the built-in comma, untouched.
template <typename T, typename Plain = std::remove_const_t<T>>
requires(!std::is_reference_v<T> && (Number<Plain> || TensorLike<Plain> || View<Plain> || std::is_same_v<Plain, std::string>)) constexpr Plain operator,(
    Tap tap, T&& result) {
  Plain value = static_cast<T&&>(result);
  if (std::is_constant_evaluated()) return value;
  if (const Fault fault = FaultAt(tap.site); fault != kNone && Spoil(value, fault)) {
    Report("planted", tap.site);
  }
  return value;
}

}  // namespace opvet
