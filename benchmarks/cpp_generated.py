"""Generate, build and run the comparison of libtorch and Paddle, with an empty cache.

python benchmarks/cpp_generated.py [REPORT]
"""

import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean

from cpp_diff import timed

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/report.json").resolve()
        environment = {**os.environ, "OPVET_CACHE_DIR": f"{folder}/cache"}
        command = [sys.executable, "-m", "opvet", "diff", "--generate", "tests", "tests"]
        wall, cpu, _ = timed([*command, "--json", report], cwd=folder, env=environment)
        cases = json.loads(report.read_text())["cases"]
    print(f"{len(cases)} cases: {dict(Counter(case['status'] for case in cases))}")
    print(f"cold: {wall:.1f} s, {cpu:.1f} s of CPU")
    passing, failing = (
        mean(case["seconds"] for case in cases if case["status"] == status)
        for status in ("passed", "failed")
    )
    print(f"a case that passes: {1e3 * passing:.1f} ms; one that fails: {failing / passing:.1f}x")
