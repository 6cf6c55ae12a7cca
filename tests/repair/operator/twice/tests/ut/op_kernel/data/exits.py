import filecmp
import sys

sys.exit(not filecmp.cmp("y.bin", "wanted.bin", shallow=False))
