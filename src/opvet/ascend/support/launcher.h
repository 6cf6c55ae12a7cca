// What launcher.cpp, which is compiled once, shares with entry.cpp, which is compiled with a
// kernel.
#pragma once

#include <cstdint>

namespace opvet::launcher {

// Launches the kernel. `words` has one for each of its parameters, and then the tiling's fields.
void Enter(int64_t blocks, int parameters, char** words);

// The memory that a word such as "@2" stands for.
void* MemoryOf(const char* word);

// Ends a launch whose words do not fit the kernel.
[[noreturn]] void Refuse(const char* subject, const char* reason);

}  // namespace opvet::launcher
