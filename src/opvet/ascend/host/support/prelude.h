// Precompiled for host code.
#include "opvet/host/all.h"
#include "opvet/host/template_arguments.h"
