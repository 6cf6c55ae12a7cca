"""Recorded text: rounding is forgiven, and nothing else."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet.cppdiff.differences import Side, differences, is_unstable
from opvet.cppdiff.observation import PIECE_END, Observation

SINGLES = st.floats(2.0**-6, 2.0**60, width=32)
FORMATS = st.sampled_from(["{:f}", "{:g}", "{:.9g}", "[{:e}, 1]"])


def side(pieces):
    return Side("side", Observation(text="".join(piece + PIECE_END for piece in pieces)))


def differ(first, second):
    return bool(differences(side(first), side(second)))


@given(SINGLES, FORMATS)
def test_neighbouring_floats_agree_however_they_are_printed(value, form):
    following = float(np.nextafter(np.float32(value), np.float32(np.inf)))
    # The writer marks a float that is printed like an integer.
    first, second = (text + "." * text.isdigit() for text in map(form.format, (value, following)))
    assert not differ([first], [second])


@given(SINGLES, FORMATS)
def test_a_float_that_is_wrong_in_its_fourth_digit_differs(value, form):
    assert differ([form.format(value)], [form.format(value * 1.001)])


@given(st.integers(-(2**63), 2**63))
def test_integers_are_exact(value):
    assert differ([str(value)], [str(value + 1)])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["0.5"], ["0.6"]),
        (["1e-10"], ["2e-10"]),
        (["1e-300"], ["0"]),
        (["inf"], ["-inf"]),
        (["inf"], ["3.4e38"]),
        (["nan"], ["0.0"]),
        (["1", "23"], ["12", "3"]),
        (["v2.1000001"], ["v2.1000002"]),
        (["a b"], ["a\nb"]),
        (["1"], []),
        (["100"], ["100.000000"]),
        (["v 2.10"], ["v 2.1"]),
        (["2.10"], ["2.1000001"]),
        (["02.5"], ["2.5"]),
        (["1e3"], ["1000"]),
        (["step 2."], ["step 2"]),
    ],
)
def test_lookalikes_differ(first, second):
    assert differ(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["nan"], ["-nan"]),
        (["0.000000"], ["-0.000000"]),
        (["0.000001"], ["0.000000"]),
        (["2"], ["2.00001"]),
        (["-100000."], ["-100000"]),
        (["2.100000"], ["2.099999"]),
        (["1 "], ["1", " "]),
    ],
)
def test_other_spellings_agree(first, second):
    assert not differ(first, second)


def test_text_of_varying_length_excuses_only_what_follows():
    first, again, other = side(["1", "a b", "2"]), side(["1", "c", "2"]), side(["9", "d", "2"])
    first.seen.unstable = {each.key for each in differences(first, again)}
    assert [x.key for x in differences(first, other) if not is_unstable(x, first)] == ["0"]
