// The state that worker.cpp shares with threads.cpp.
#pragma once

#include <atomic>

namespace opvet {

// Whether the kernel has ever started a thread.
inline std::atomic<bool> has_threads;

// How many more times in this run a group of threads is made to start together.
inline std::atomic<int> joint_starts_left;

}  // namespace opvet
