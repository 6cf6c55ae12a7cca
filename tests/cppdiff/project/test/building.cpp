#include <ATen/ATen.h>
#include <extras.h>
#include <gtest/gtest.h>
#include <half_baked.h>

#include "writers.h"

namespace {

bool AllOf(const at::Tensor& tensor) { return tensor.all(); }  // helper
bool AllOf(int) { return true; }
int BytesOf(const at::Storage& storage) { return storage.bytes; }  // signature
auto Deduced() { return at::arange(1, 1).all(); }

template <typename T>
bool Generic(const T& value) {
  return value.all();  // template
}
struct Own {
  bool all() const { return true; }
};

const bool kGlobal = AllOf(at::arange(1, 1));

}  // namespace

TEST(Build, Plain) { Write(at::arange(2, 3).numel(), DefinedBeside()); }
TEST(Build, Member) { Write(at::arange(2, 3).all()); }
TEST(Build, Helper) { Write(AllOf(at::arange(2, 3))); }
TEST(Build, OtherOverload) { Write(AllOf(1)); }
TEST(Build, HeaderHelper) { Write(AllInHeader()); }
TEST(Build, Signature) { Write(BytesOf({})); }
TEST(Build, DeducedType) { Write(Deduced()); }
TEST(Build, Template) { Write(Generic(at::arange(2, 3))); }
TEST(Build, TemplateAgain) { Write(Generic(at::arange(2, 3))); }
TEST(Build, TemplateOfAnotherType) { Write(Generic(Own())); }
TEST(Build, Global) { Write(kGlobal); }
TEST(Build, MissingHeader) { Write(at::extra()); }
TEST(Build, BrokenHeader) { Write(at::baked()); }
TEST(Build, Link) { Write(at::declared_only()); }
TEST(Build, LinkThroughInline) { Write(at::wraps_declared_only()); }
TEST(Build, LinkData) { Write(at::declared_count); }
TEST(Build, Nowhere) { Write(at::nowhere()); }

#ifndef RIGHT
TEST(Build, LeftOut) { Write(1); }
#endif
#if 0
TEST(Build, LeftOutEverywhere) { Write(at::nowhere()); }
#endif

class Fixture : public testing::Test {
 protected:
  bool Unbuildable() { return at::arange(1, 1).all(); }  // method
  int Buildable() { return 1; }
};
TEST_F(Fixture, UsesTheBrokenMethod) { Write(Unbuildable()); }
TEST_F(Fixture, UsesTheOther) { Write(Buildable()); }

class BrokenSetUp : public testing::Test {
  void SetUp() override { at::arange(1, 1).all(); }  // set-up
};
TEST_F(BrokenSetUp, Any) { Write(1); }

class BrokenConstructor : public testing::Test {
 protected:
  BrokenConstructor() : all_(at::arange(1, 1).all()) {}  // constructor
  bool all_;
};
TEST_F(BrokenConstructor, Any) { Write(all_); }

class Sized : public testing::TestWithParam<int> {};
TEST_P(Sized, Builds) { Write(at::arange(GetParam(), 1).numel()); }
TEST_P(Sized, DoesNot) { Write(at::arange(GetParam(), 1).all()); }
INSTANTIATE_TEST_SUITE_P(Few, Sized, testing::Values(1, 2));

#define CASE(name, value) \
  TEST(Macro, name) { Write(value); }
CASE(Builds, 1)
CASE(DoesNot, at::arange(1, 1).all())
CASE(Nowhere, at::nowhere())
CASE(AlsoBuilds, 2)
