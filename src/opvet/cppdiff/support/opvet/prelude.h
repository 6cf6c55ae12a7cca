// This header is precompiled, and included before every test file.
#pragma once

#ifdef OPVET_LAZY_VECTOR
#include "opvet/lazy_vector.h"
#endif

#include <gtest/gtest.h>

#include <fstream>
#include <functional>
#include <mutex>
#include <shared_mutex>

#include "opvet/record.h"
#include "opvet/registration.h"

#ifdef __clang__
#include "opvet/common_templates.h"
#endif

// GoogleTest reports no assertion that holds, but every assertion begins with this macro.
#undef GTEST_AMBIGUOUS_ELSE_BLOCKER_
#define GTEST_AMBIGUOUS_ELSE_BLOCKER_ \
  switch (::opvet::Asserted())        \
  case 0:                             \
  default:
