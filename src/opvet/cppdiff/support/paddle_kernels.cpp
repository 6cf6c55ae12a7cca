// Paddle registers its kernels only in a program that holds this object.
#include "paddle/fluid/platform/init_phi.h"

static paddle::InitPhi kernels;
