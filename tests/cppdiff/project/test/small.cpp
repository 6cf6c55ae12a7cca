#include <ATen/ATen.h>
#include <gtest/gtest.h>

// A comment.
TEST(Small, Same) { OPVET_RECORD(at::arange(2, 3)); }
TEST(Small, Differs) { OPVET_RECORD(at::arange(2, 3).get_device()); }
TEST(Small, Lacking) { OPVET_RECORD(at::arange(2, 3).all()); }
TEST(Small, Address) { OPVET_RECORD(reinterpret_cast<uintptr_t>(new int)); }
