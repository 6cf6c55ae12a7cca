// Precompiled for tiling tests, and for the helpers that they share with kernel tests.
#include <gtest/gtest.h>

#include <fstream>

#include "opvet/host/builders.h"
#include "opvet/host/template_arguments.h"
