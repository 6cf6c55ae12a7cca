"""When a mismatch is a fault, and that the shipped header judges as the repair foresees."""

import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from opvet.ascend.sweep.reference import Rejected
from opvet.ascend.trace import Argument, Command, FileUse, Trace, TracedLaunch
from opvet.ascend.unchecked import diagnose
from opvet.repair import shipped
from opvet.repair.blame import fault_in
from opvet.repair.closeness import least_slack
from opvet.repair.evidence import Unrepairable
from opvet.repair.readings import readings
from opvet.repair.reference import Reference
from opvet.repair.shipped.expected_output import numpy_type, random_values
from opvet.repair.trials import trial_of

COUNT = 256
(DRAWN,) = random_values(0, "float32", [1], -2, 2)


def launch_of(is_filled=False):
    x = Argument(0, "x", 0, 4 * COUNT, is_filled, "float", "", 0, False)
    y = Argument(1, "y", 1, 4 * COUNT, False, "", "float", 4 * COUNT, False)
    return TracedLaunch(0, b"", [x, y], {"float"})


def tried(tmp_path, function):
    launch, reference = launch_of(), Reference(function, False, "module", "f")
    (tmp_path / "0.0.before").write_bytes(bytes(4 * COUNT))
    reading = next(readings(launch, "", None, [], function))
    trial = trial_of(reference, reading, Trace(None, [], [launch], tmp_path), launch)
    return SimpleNamespace(reference=reference, runtime=None, folder=tmp_path), trial


@pytest.mark.parametrize(
    ("function", "low"), [(np.abs, -2), (np.log, 0.125), (np.arccosh, 1.125), (np.arctanh, 0.0625)]
)
def test_the_reference_alone_chooses_the_inputs_domain(tmp_path, function, low):
    assert tried(tmp_path, function)[1].ranges[0][0] == low


def test_an_elementwise_kernel_that_is_wrong_for_negative_inputs_is_blamed(tmp_path):
    operator, trial = tried(tmp_path, np.abs)
    actual = dict.fromkeys(trial.expected, trial.inputs[0])
    assert trial.slacks(actual) is None
    assert "differs from the reference" in fault_in(operator, trial, actual, {})


@pytest.mark.parametrize(
    ("function", "kernel", "doubt"),
    [
        (np.cumsum, lambda x: x.reshape(2, -1).cumsum(1).ravel(), "the shapes had to be guessed"),
        (np.exp, lambda x: np.exp(x) * 1.001, "rounding may explain it"),
        (lambda x: x >= DRAWN, lambda x: np.float32(x > DRAWN), "rounding may explain it"),
    ],
)
def test_a_guess_or_a_rounding_is_not_blamed_on_the_kernel(tmp_path, function, kernel, doubt):
    operator, trial = tried(tmp_path, function)
    actual = dict.fromkeys(trial.expected, kernel(trial.inputs[0]))
    assert trial.slacks(actual) is None
    with pytest.raises(Unrepairable, match=doubt):
        fault_in(operator, trial, actual, {})


def test_inputs_that_may_have_to_agree_with_each_other_are_not_blamed(tmp_path):
    operator, trial = tried(tmp_path, np.ones_like)
    with pytest.raises(Unrepairable, match="the reference ignores x"):
        fault_in(operator, trial, dict.fromkeys(trial.expected, trial.inputs[0]), {})
    operator, trial = tried(tmp_path, eval("lambda x: abs(x)", {"__input__": {}}))
    with pytest.raises(Unrepairable, match="prepares its own inputs"):
        fault_in(operator, trial, dict.fromkeys(trial.expected, trial.inputs[0]), {})


@pytest.mark.parametrize(("is_filled", "form"), [(True, "no-comparison"), (False, "no-data")])
def test_a_command_that_the_output_does_not_reach_is_no_comparison(tmp_path, is_filled, form):
    trace = Trace(None, [Command("python3 compare.py", 0, 1)], [launch_of(is_filled)], tmp_path)
    assert diagnose(trace, trace, tmp_path / "test.cpp").form == form


@pytest.mark.parametrize(
    ("status", "words"), [(1, "ignores the failure"), (0, "still exits with 0")]
)
def test_a_command_that_reads_the_output_is_a_comparison_whatever_its_name(tmp_path, status, words):
    def trace(digest, status):
        command = Command("python3 setup.py", status, 1, reads=(FileUse("y.bin", digest, 1),))
        return Trace(None, [command], [launch_of()], tmp_path)

    assert words in diagnose(trace("real", 0), trace("spoilt", status), tmp_path / "t.cpp").advice


@pytest.mark.parametrize(
    ("inputs", "error", "slack"),
    [(["float32"], 1e-3, None), (["float32", "float16"], 1e-3, 16), (["float16"], 1e-2, None)],
)
def test_an_output_is_held_to_the_precision_of_the_narrowest_input(inputs, error, slack):
    wanted = np.float32([1, 2, 3])
    assert least_slack(wanted * np.float32(1 + error), wanted, inputs) == slack


@pytest.mark.slow
def test_the_header_accepts_what_the_repair_foresees(tmp_path):
    (tmp_path / "main.cpp").write_text(
        '#include <iostream>\n#include "expected_output.h"\nint main() { std::string a, b, type;'
        "while (std::cin >> a >> b >> type) std::cout << bool(expected::FilesMatch(a, b, type)); }"
    )
    flags = ["-std=c++14", "-Wall", "-Wextra", "-Werror", f"-I{shipped.__path__[0]}"]
    subprocess.run(["g++", *flags, "main.cpp", "-lgtest", "-pthread"], cwd=tmp_path, check=True)
    lines, foreseen = [], ""
    for dtype in ("bfloat16", "float16", "float32", "float64", "int8", "uint16", "int64"):
        odd = [1e-7, np.inf, np.nan] if "float" in dtype else []
        wanted = np.array([0, 3, 5, 100 if dtype[0] == "u" else -100, *odd])
        changes = [(at, wanted[at] + 2.0**-k) for at in (0, 3) for k in range(-1, 42)]
        changes += [(-1, 7), (-2, 7), *[(1, each) for each in odd]]
        wanted.astype(numpy_type(dtype)).tofile(tmp_path / dtype)
        for at, value in changes:
            (actual := wanted.copy())[at] = value
            actual.astype(numpy_type(dtype)).tofile(tmp_path / str(len(lines)))
            lines.append(f"{len(lines)} {dtype} {dtype}")
            slack = least_slack(*(each.astype(numpy_type(dtype)) for each in (actual, wanted)))
            foreseen += "01"[slack == 1]
    lines.append("absent absent int8")
    options = {"cwd": tmp_path, "text": True, "input": "\n".join(lines)}
    assert subprocess.check_output(["./a.out"], **options) == f"{foreseen}0"
    assert min(map(foreseen.count, "01")) > 100


def test_a_reference_that_would_fill_the_memory_is_refused(tmp_path):
    with pytest.raises(Rejected, match="MemoryError"):
        tried(tmp_path, lambda x: np.empty(1 << 31, np.uint8)[:COUNT])
