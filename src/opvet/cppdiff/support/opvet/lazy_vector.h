// Includes libstdc++'s <vector> without `constexpr`, as it was before C++20.
//
// clang instantiates a constexpr member where it is first used, and so rejects a use of vector<T>
// while T is still incomplete. g++ waits until the end of the file. If this header does not suit a
// version of libstdc++, the test is built with g++ instead.
#pragma once

// These include the headers that <vector> shares with others, which must stay as they are.
#include <memory>
#include <string>

#pragma push_macro("_GLIBCXX20_CONSTEXPR")
#undef _GLIBCXX20_CONSTEXPR
#define _GLIBCXX20_CONSTEXPR
// This function of vector<bool> has been declared constexpr already.
#define __fill_a1 opvet_fill_bits
#include <vector>
#undef __fill_a1
#pragma pop_macro("_GLIBCXX20_CONSTEXPR")
