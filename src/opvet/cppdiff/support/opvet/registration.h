// Makes TEST and TEST_F cheaper to compile.
//
// GoogleTest instantiates a factory class for each case, and builds strings where the case is
// written. Here a case has the same class, but one shared function does the rest.
#pragma once

#include <gtest/gtest.h>

namespace opvet {

using MakeCase = testing::Test* (*)();

class CaseFactory : public testing::internal::TestFactoryBase {
 public:
  explicit CaseFactory(MakeCase make) : make_(make) {}
  testing::Test* CreateTest() override { return make_(); }

 private:
  MakeCase make_;
};

template <typename Fixture>
testing::TestInfo* RegisterCase(const char* suite, const char* name, const char* file, int line,
                                testing::internal::TypeId fixture, MakeCase make) {
  using Resolver = testing::internal::SuiteApiResolver<Fixture>;
  return testing::internal::MakeAndRegisterTestInfo(
      suite, name, nullptr, nullptr, testing::internal::CodeLocation(file, line), fixture,
      Resolver::GetSetUpCaseOrSuite(file, line), Resolver::GetTearDownCaseOrSuite(file, line),
      new CaseFactory(make));
}

}  // namespace opvet

#undef GTEST_TEST_
#define GTEST_TEST_(suite, name, Fixture, fixture_id) \
  OPVET_CASE_(GTEST_TEST_CLASS_NAME_(suite, name), #suite, #name, Fixture, fixture_id)

#define OPVET_CASE_(Case, suite, name, Fixture, fixture_id)                                     \
  class Case : public Fixture {                                                                 \
    void TestBody() override;                                                                   \
    static ::testing::Test* opvet_make_() { return new Case; }                                  \
    static ::testing::TestInfo* const test_info_;                                               \
  };                                                                                            \
  ::testing::TestInfo* const Case::test_info_ =                                                 \
      ::opvet::RegisterCase<Fixture>(suite, name, __FILE__, __LINE__, fixture_id, opvet_make_); \
  void Case::TestBody()
