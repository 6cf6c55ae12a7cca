// What a header that host code shares with its kernel may name unqualified.
#pragma once

#include "opvet/host/all.h"

OPVET_LIBRARY_STRUCTS(OPVET_UNQUALIFIED)
OPVET_UNQUALIFIED(TCubeTiling)
