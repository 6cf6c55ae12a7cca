import filecmp
import sys

sys.exit(not filecmp.cmp("y.bin", "expected.bin", shallow=False))
