// Connects gtest_main.cpp with a program that loads its tests in each case's process.
#pragma once

namespace testing {
class UnitTest;
}

namespace opvet {

using Main = int (*)(int, char**, char**);

// The program may define these two. LoadTests returns the main of the tests, if they have one.
__attribute__((weak)) Main LoadTests();
__attribute__((weak)) void FinishCase();

// RUN_ALL_TESTS calls this in place of UnitTest::Run.
int RunSelected(testing::UnitTest* all) asm("__wrap__ZN7testing8UnitTest3RunEv");

// Ends the case's process at once. The events that it has emitted decide its verdict.
[[noreturn]] void EndCase();

}  // namespace opvet
