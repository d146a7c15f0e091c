"""Which columns of a clinical table a model takes, and how it reads their classes."""

import numpy as np
import pytest

from pacsnode.learning.covariates import choose_covariates
from pacsnode.learning.design_matrix import DesignMatrix


def usable(name, values, named=None):
    return choose_covariates([{name: float(value)} for value in values], [name], named).usable == [
        name
    ]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lfd", range(1, 21)),
        ("zeile", np.random.default_rng(0).permutation(60)[:42] + 1000),
        ("record_id", range(7, 7000, 300)),
        ("no", range(1, 13)),
        ("unnamed_0", range(0, 500, 20)),
    ],
)
def test_a_row_counter_is_no_covariate_unless_it_is_named(name, values):
    assert not usable(name, values)
    assert usable(name, values, named=[name])


@pytest.mark.parametrize(("mean", "sd"), [(70, 10), (140, 20), (250, 80), (3000, 1500)])
@pytest.mark.parametrize("count", [20, 40, 200])
def test_measurements_in_whole_numbers_are_kept(mean, sd, count):
    samples = np.random.default_rng(0).normal(mean, sd, (50, count)).round()

    assert all(usable("level", values) for values in samples)


def test_a_word_stands_for_the_sign_that_training_saw():
    design = DesignMatrix.fit([{"er": sign} for sign in "+++++---"], ["er"])
    rows = [{"er": text} for text in ("-", "Negative", "+", "pos")]

    assert not any(map(design.lacks, rows))
    # Three of eight are negative, so the mean is 3/8 and the deviation is sqrt(15)/8.
    assert design.matrix(rows)[:, 0] == pytest.approx(np.array([5, 5, -3, -3]) / 15**0.5)
