"""The heat map on a finding marks the wrong elements, and no others."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kits import Torch, normal, with_gradient_times

import opvet


def picture_of(check, *args, **options):
    with pytest.raises(opvet.Mismatch) as caught:
        check(*args, **options)
    return caught.value.findings[0].picture


def hot_cells(picture):
    rows = enumerate(picture.rows)
    return {(y, x) for y, row in rows for x, level in enumerate(row) if level > "1"}


def cell_of(picture, place):
    row, column = divmod(place, picture.width)
    return row // picture.cell[0], column // picture.cell[1]


@given(
    st.lists(st.sampled_from([1, 2, 7, 33, 130]), max_size=3) | st.just([100_003]),
    st.lists(st.integers(0, 10**7), min_size=1, max_size=4),
    st.sampled_from(["float16", "float64", "complex64", "int32", "bool"]),
    st.sampled_from("CF"),
)
def test_exactly_the_cells_with_a_wrong_element_are_hot(shape, places, dtype, order):
    expected = np.ones(shape, dtype, order)
    actual, places = expected.copy(order), [place % expected.size for place in places]
    actual.flat[places] = 0
    picture = picture_of(opvet.assert_close, actual, expected)
    assert hot_cells(picture) == {cell_of(picture, place) for place in places}
    assert len(picture.rows) <= 32 and len(picture.rows[0]) <= 64


def test_levels_follow_the_error_as_a_multiple_of_the_bound():
    expected = np.array([9.0] * 7 + [np.nan, np.inf])
    actual = expected + np.array([0, 0.5, 5, 50, 500, 5000, np.nan, 0, 0])
    assert picture_of(opvet.assert_close, actual, expected, atol=1).rows == ["012345600"]


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_gradients_wrong_tail_is_drawn(kit, dtype):
    factors = np.ones((5, 20))
    factors[:, 17:] = 2
    op, x = with_gradient_times(kit, factors), kit.tensor(normal(5, 20), dtype)
    expected = {(row, column) for row in range(5) for column in (17, 18, 19)}
    assert hot_cells(picture_of(opvet.check_grad, op, x)) == expected


def test_where_all_elements_share_a_bound_the_picture_says_so():
    kit, factors = Torch(), np.ones((12, 9))
    factors[:, 4] = 0
    op, weight = with_gradient_times(kit, factors), kit.tensor(normal(5, 12, seed=1))
    picture = picture_of(opvet.check_grad, lambda x: weight @ op(x), kit.tensor(normal(12, 9)))
    assert {column for _, column in hot_cells(picture)} == {4}
    assert "108 at a time" in picture.note


def test_a_gradient_that_is_not_finite_is_drawn():
    x = torch.tensor([1.0, -1.0, 4.0], dtype=torch.float64)
    picture = picture_of(opvet.check_grad, lambda x: torch.where(x > 0, x.sqrt(), x), x)
    assert picture.rows == ["060"]
