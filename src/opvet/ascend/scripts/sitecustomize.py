"""Python runs this before each script that a kernel test starts."""

import os
import random
import sys
import zlib

import numpy as np

# Last on the path, so that an installed package comes first.
sys.path.append(os.path.join(os.path.dirname(__file__), "lacking"))  # noqa: PTH118, PTH120

# A test runs more than once, and its verdict must not depend on the draw.
_seed = zlib.crc32(os.fsencode(" ".join(sys.argv)))
random.seed(_seed)
np.random.seed(_seed)

if os.environ.get("OPVET_COMMAND"):
    import opvet_script_log  # type: ignore[import-not-found]

    opvet_script_log.start()
