// Mutates library calls for an audit. cppdiff/hooks.py wraps each call in a hook, and
// OPVET_MUTANT="CALL KIND" turns one on. OPVET_CHANGE="NAME ROW" applies a row of the table of
// changes to the tensors that the functions of that name return.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#include "opvet/change.h"
#include "opvet/events.h"
#include "opvet/record.h"

namespace opvet {

enum CallMutant { kNone, kValues, kShape, kDtype, kNothing, kSkip };

inline void Report(const char* what, int call) {
  static thread_local std::set<std::pair<std::string, int>> reported;
  if (reported.emplace(what, call).second) Emit({"hook", what, std::to_string(call)});
}

inline CallMutant MutantAt(int call) {
  int chosen = -1, kind = kNone;
  if (const char* text = getenv("OPVET_MUTANT")) sscanf(text, "%d %d", &chosen, &kind);
  return chosen == call ? static_cast<CallMutant>(kind) : kNone;
}

// Tells whether a call that is a whole statement should run.
constexpr bool Runs(int call) {
  if (std::is_constant_evaluated()) return true;
  Report("entered", call);
  if (MutantAt(call) != kSkip) return true;
  Report("mutated", call);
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
bool MutateTensor(T& tensor, CallMutant mutant) {
  if constexpr (requires { tensor.new_ones(tensor.sizes()).transpose(0, -1); }) {
    if (mutant == kShape) {
      std::vector<std::int64_t> sizes = {7};
      for (const std::int64_t size : tensor.sizes()) sizes.push_back(size + 1);
      tensor = tensor.new_ones(sizes).transpose(0, -1);
      return true;
    }
  }
  using Dtype = decltype(tensor.scalar_type());
  if constexpr (requires { tensor.toType(Dtype::Double); }) {
    if (mutant == kDtype) {
      tensor = tensor.toType(tensor.scalar_type() == Dtype::Double ? Dtype::Int : Dtype::Double);
      return true;
    }
  }
  if constexpr (requires { T().defined(); }) {
    if (mutant == kNothing) return tensor = T(), true;
  }
  if (mutant != kValues || tensor.numel() == 0) return false;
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
bool Mutate(T& value, CallMutant mutant) {
  if constexpr (TensorLike<T>) {
    return MutateTensor(value, mutant);
  } else if (mutant != kValues && mutant != kShape) {
    return false;
  } else if constexpr (std::is_same_v<T, bool>) {
    value = !value;
  } else if constexpr (std::is_pointer_v<T>) {
    value = nullptr;
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(static_cast<long long>(value) + (mutant == kValues ? 1 : -1));
  } else if constexpr (std::is_arithmetic_v<T>) {
    value = mutant == kValues ? (value == 0 ? 1 : 0) : value + 1;
  } else if constexpr (View<T>) {
    if (value.size() == 0) return false;
    value = value.slice(mutant == kValues, value.size() - 1);
  } else {
    value = mutant == kValues ? value + "?" : "";
  }
  return true;
}

// A row that names no operation gives a copy with the right values, as a placebo.
template <typename T>
void ChangeValues(T& tensor, int call, const char* row) {
  using Dtype = decltype(tensor.scalar_type());
  if constexpr (requires { tensor = tensor.toType(Dtype::Double).contiguous().clone(); }) {
    const std::string dtype = tensor.defined() ? NameOf(tensor.scalar_type()) : "";
    if (dtype.empty() || dtype.starts_with("Complex") || tensor.numel() == 0) return;
    const std::string floats[] = {"Double", "Float", "Half", "BFloat16"};
    const auto number = Change::Number(std::find(floats, std::end(floats), dtype) - floats);
    const T wide = tensor.toType(Dtype::Double).contiguous().clone();
    auto* data = static_cast<double*>(wide.data_ptr());
    Report("tensor", call);
    Change(row).Apply({data, data + wide.numel()}, number, [&](std::int64_t at, double value) {
      data[at] = value;
      Report("mutated", call);
    });
    tensor = wide.toType(tensor.scalar_type());
  }
}

struct Hook {
  constexpr explicit Hook(int call, const char* name) : call(call), name(name) {
    if (!std::is_constant_evaluated()) Report("entered", call);
  }
  int call;
  const char* name;
};

// Any other type, a reference and void go through the built-in comma, untouched.
template <typename T, typename Plain = std::remove_const_t<T>>
requires(!std::is_reference_v<T> && (Number<Plain> || TensorLike<Plain> || View<Plain> || std::is_same_v<Plain, std::string>)) constexpr Plain operator,(
    Hook hook, T&& result) {
  Plain value = static_cast<T&&>(result);
  if (std::is_constant_evaluated()) return value;
  if (const CallMutant mutant = MutantAt(hook.call); mutant != kNone && Mutate(value, mutant)) {
    Report("mutated", hook.call);
  }
  if constexpr (TensorLike<Plain>) {
    const std::string_view change = getenv("OPVET_CHANGE") ? getenv("OPVET_CHANGE") : "";
    if (const std::size_t end = change.find(' '); change.substr(0, end) == hook.name) {
      ChangeValues(value, hook.call, change.data() + end);
    }
  }
  return value;
}

}  // namespace opvet
