// These lists tell CANN's build which templates to instantiate. A test names its own.
#pragma once

#include "kernel_operator.h"

#define ASCENDC_TPL_ARGS_DECL(...)
#define ASCENDC_TPL_SEL(...)
