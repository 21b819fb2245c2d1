"""How many rows the noise floor repeats, with planted changes in their NLL."""

import numpy as np
import pandas as pd
import pytest

from workbench.analysis.measures.nll_noise import measure_nll_noise


def measured(changes):
    """The noise, and the rows that were run again. A row is its own number here."""
    repeated = []

    def run(rows, max_new_tokens):
        repeated.extend(rows)
        return pd.DataFrame({"nll": 2 + changes[rows]})

    return measure_nll_noise(run, range(len(changes)), np.full(len(changes), 2.0)), repeated


@pytest.mark.parametrize("count", [1, 3, 9, 17, 24, 32])
def test_one_row_near_the_floor_has_every_row_repeated_once(count):
    changes = np.full(count, 1e-6)
    changes[0] = -2e-4
    noise, repeated = measured(changes)
    assert sorted(repeated) == list(range(count))
    assert noise == pytest.approx(np.abs(changes).mean())


@pytest.mark.parametrize("count", [16, 24, 32, 500])
def test_eight_rows_from_all_over_are_enough_when_none_comes_near_the_floor(count):
    noise, repeated = measured(np.full(count, 5e-5))
    assert len(set(repeated)) == len(repeated) == 8
    assert min(repeated) < count / 4 < 3 * count / 4 < max(repeated)
    assert noise == pytest.approx(5e-5)


def test_a_row_without_an_nll_the_second_time_leaves_the_noise_unknown():
    assert measured(np.array([np.nan, *[0.0] * 31]))[0] is None
