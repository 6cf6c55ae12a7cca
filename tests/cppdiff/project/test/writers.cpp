#include "writers.h"

int DefinedBeside() { return 3; }
