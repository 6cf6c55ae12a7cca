// The traits of types, which are the standard library's.
#pragma once

#include <utility>

#include "opvet/ascend/numbers.h"

#define OPVET_CHANGE(name) using std::name, std::name##_t;
#define OPVET_QUESTION(name) using std::name, std::name##_v;

namespace AscendC {

template <bool condition, typename T, typename U>
struct Conditional : std::conditional<condition, T, U> {};

namespace Std {

OPVET_CHANGE(add_const)
OPVET_CHANGE(add_cv)
OPVET_CHANGE(add_lvalue_reference)
OPVET_CHANGE(add_pointer)
OPVET_CHANGE(add_rvalue_reference)
OPVET_CHANGE(add_volatile)
OPVET_CHANGE(remove_const)
OPVET_CHANGE(remove_cv)
OPVET_CHANGE(remove_pointer)
OPVET_CHANGE(remove_reference)
OPVET_CHANGE(remove_volatile)
OPVET_QUESTION(is_array)
OPVET_QUESTION(is_const)
OPVET_QUESTION(is_pointer)
OPVET_QUESTION(is_reference)
OPVET_QUESTION(is_void)

using std::index_sequence, std::integer_sequence;
using std::make_index_sequence, std::make_integer_sequence;

template <typename T>
constexpr bool is_floating_point_v =
    std::is_floating_point_v<T> || std::is_same_v<std::remove_cv_t<T>, half>;
template <typename T>
struct is_floating_point : std::bool_constant<is_floating_point_v<T>> {};

}  // namespace Std
}  // namespace AscendC

#undef OPVET_CHANGE
#undef OPVET_QUESTION
