import math
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.checks import check_room, listed, real_number, real_numbers, whole_number


def test_numbers_of_any_type_become_plain():
    found = whole_number("k", np.uint8(3), 1, 3), real_number("C", np.float32(0.5)), real_number("C", 0)
    assert [(number, type(number)) for number in found] == [(3, int), (0.5, float), (0, float)]
    assert real_numbers("weights", np.array([-1, 2])) == [-1, 2]


@pytest.mark.parametrize("value", [0, 4, 2.0, True, "2", None])
def test_a_wrong_whole_number_is_shown(value):
    with pytest.raises(gk.InputError, match=f"k must be a whole number from 1 to 3, not {value!r}"):
        whole_number("k", value, 1, 3)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, 10**400, True, "2", 1j])
def test_a_wrong_real_number_is_refused(value):
    with pytest.raises(gk.InputError, match="C must be a finite number above 0, not"):
        real_number("C", value, above=True)


@pytest.mark.parametrize("values", [1.0, "12", [1, math.nan], np.ones((2, 2)), np.array(1.0)])
def test_a_wrong_list_is_refused(values):
    with pytest.raises(gk.InputError, match=r"weights must be .*finite number"):
        real_numbers("weights", values)


def test_a_long_list_is_cut():
    assert (listed("ab"), listed("abcdefghijk")) == ("a, b", "a, b, c, d, e, f, g, h, i, j, ...")


def test_only_what_passes_the_free_memory_is_refused():
    device = SimpleNamespace(free_memory=lambda: 10**9)
    check_room(device, 10**9, "the result", "give fewer")
    with pytest.raises(gk.LimitError, match=r"the result would take 3.00GB, and 1.00GB of memory is free; 10 fit"):
        check_room(device, 3 * 10**9, "the result", lambda free: f"{free // 10**8} fit")
