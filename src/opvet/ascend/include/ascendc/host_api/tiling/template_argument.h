// These lists tell CANN's build which templates to instantiate. A test names its own.
#pragma once

#include "kernel_operator.h"

#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)

// A test that includes the host's headers has the real one.
#ifndef GET_TPL_TILING_KEY
#define GET_TPL_TILING_KEY(...) opvet::ascend::kTemplateKey
#endif
