// For a test that includes both sides. To a kernel, DT_FLOAT16 is a macro that `#if` can compare;
// to host code it is an enumerator, as in ge::DT_FLOAT16. OPVET_BOTH defines a name as both. The
// preprocessor takes each identifier in it for 0, and C++ takes the sum for the enumerator.
#pragma once

#include "opvet/host/all.h"
#include "opvet/host/matrix_tiling.h"

#define OPVET_BOTH(name, number) name + (number - opvet_nothing)

namespace opvet::host {

struct Nothing {};

// A cast binds more tightly than a sum, so what comes first may be a number by now.
template <typename T>
constexpr T operator+(T value, Nothing) {
  return value;
}
constexpr Nothing operator-(int, Nothing) { return {}; }

}  // namespace opvet::host

constexpr opvet::host::Nothing opvet_nothing;
