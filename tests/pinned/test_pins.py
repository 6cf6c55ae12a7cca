"""The comparison with the pinned findings sees each kind of change, and nothing else."""

import tomllib

import pytest
from pinned import pins

PINNED = "abs passed\nbmm failed value-empty:uninitialized\nsinc failed a:value b:gradient\n"
VARYING = {
    "abs": {"findings": "value-inf:*", "always": False},
    "bmm": {"findings": "value-empty:*", "always": True},
}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (" b:gradient", "", ["sinc: LOST b:gradient"]),
        ("b:gradient", "b:crash", ["sinc: LOST b:gradient; NEW b:crash"]),
        ("abs passed", "abs failed a:value", ["abs: NEW a:value; was passed, is failed"]),
        ("abs passed", "abs skipped", ["abs: was passed, is skipped"]),
        ("abs passed\n", "", ["abs: was passed, is absent"]),
        ("abs passed", "abs passed\ncos passed", ["cos: was absent, is passed"]),
        ("abs passed", "abs failed value-inf:value", []),
        ("value-empty:uninitialized", "value-empty:value", []),
        (
            "failed value-empty:uninitialized",
            "passed",
            ["bmm: LOST value-empty:*; was failed, is passed"],
        ),
    ],
)
def test_a_lost_fault_and_a_new_alarm_are_listed_unless_they_may_vary(old, new, said):
    found = pins.from_text(PINNED.replace(old, new))
    assert list(pins.differences(pins.from_text(PINNED), found, VARYING)) == said


def test_the_command_fails_on_a_lost_fault_until_that_is_pinned(tmp_path, monkeypatch, capsys):
    entries = tmp_path / "own.toml"
    monkeypatch.setattr(pins, "HERE", tmp_path)
    monkeypatch.setattr(pins, "REPORTS", tmp_path / "reports")
    monkeypatch.setattr(pins, "SETS", {"own": [*pins.CATALOG, entries, "--order=0"]})
    (tmp_path / "varying.toml").touch()
    (tmp_path / "own.txt").write_text("torch/own::same failed value-nan:value\n")
    entries.write_text('[same]\nref = "x"\ntorch = "x.clone()"\n')

    monkeypatch.setattr("sys.argv", ["pins.py"])
    with pytest.raises(SystemExit, match="--write own"):
        pins.main()
    assert "torch/own::same: LOST value-nan:value" in capsys.readouterr().out

    monkeypatch.setattr("sys.argv", ["pins.py", "--write"])
    pins.main()
    assert (tmp_path / "own.txt").read_text() == "torch/own::same passed\n"


def test_only_pinned_cases_are_said_to_vary():
    texts = [(pins.HERE / f"{name}.txt").read_text() for name in pins.SETS]
    varying = tomllib.loads((pins.HERE / "varying.toml").read_text())
    assert varying.keys() <= pins.from_text("".join(texts)).keys()
