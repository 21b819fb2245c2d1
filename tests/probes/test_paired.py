from dataclasses import astuple

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from probes.paired import holm, mean_interval, paired_difference

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=60)
TABLES = st.tuples(*[st.integers(0, 40)] * 4).filter(any)


def outcomes(both, gains, losses, neither):
    changed = [1] * both + [1] * gains + [0] * losses + [0] * neither
    return changed, [1] * both + [0] * gains + [1] * losses + [0] * neither


@QUICK
@given(TABLES)
def test_the_p_value_is_exact_mcnemar(table):
    expected = mcnemar(np.reshape(table, (2, 2)), exact=True).pvalue
    assert paired_difference(*outcomes(*table)).p_value == pytest.approx(expected)


@pytest.mark.parametrize("table", [(30, 2, 11, 7), (5, 0, 6, 9), (10, 3, 3, 4)])
def test_interval_ends_are_where_the_score_test_rejects(table):
    """The constrained likelihood is maximised numerically here, and in closed form there."""
    result, (_, gains, losses, _), n = paired_difference(*outcomes(*table)), table, sum(table)
    for end in (result.low, result.high):

        def loss(lost, end=end):
            shares = [lost + end, lost, 1 - 2 * lost - end]
            return -stats.multinomial.logpmf([gains, losses, n - gains - losses], n, shares)

        bounds = (max(0, -end), (1 - end) / 2)
        lost = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10}).x
        z = (gains - losses - n * end) / np.sqrt(n * (2 * lost + end * (1 - end)))
        assert abs(z) == pytest.approx(1.95996, abs=1e-3)


def test_no_change_does_not_rule_out_every_effect():
    result = paired_difference(*outcomes(90, 0, 0, 10))
    assert (result.low, result.high) == pytest.approx((-0.037, 0.037), abs=1e-3)  # z^2 / (n + z^2)
    assert paired_difference(*outcomes(0, 0, 12, 0)).low == -1


@QUICK
@given(st.integers(0, 60), st.integers(0, 60))
def test_a_share_gets_wilsons_interval(right, wrong):
    assume(right + wrong)
    result = mean_interval([1] * right + [0] * wrong)
    assert (result.low, result.high) == pytest.approx(
        proportion_confint(right, right + wrong, method="wilson"), abs=1e-9
    )


@pytest.mark.parametrize("seed", range(5))
def test_continuous_outcomes_equal_the_paired_and_the_clustered_t_test(seed):
    rng = np.random.default_rng(seed)
    after, before, groups = rng.normal(size=40), rng.normal(size=40), rng.integers(9, size=40)
    plain, result = stats.ttest_rel(after, before), paired_difference(after, before)
    assert (result.p_value, result.low, result.high) == pytest.approx(
        (plain.pvalue, *plain.confidence_interval())
    )
    fit = sm.OLS(after - before, np.ones(40)).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    result = paired_difference(after, before, groups)
    assert (result.p_value, result.low, result.high) == pytest.approx(
        (fit.pvalues[0], *fit.conf_int()[0])
    )


@pytest.mark.parametrize("copies", [1, 5])
def test_intervals_cover_the_truth_also_when_examples_repeat(copies):
    rng, covered = np.random.default_rng(0), []
    groups = np.repeat(np.arange(60), copies)
    for _ in range(300):
        result = paired_difference(
            (rng.random(60) < 0.5)[groups], (rng.random(60) < 0.7)[groups], groups
        )
        covered.append(result.low <= -0.2 <= result.high)
    assert 0.91 <= np.mean(covered) <= 0.99


@QUICK
@given(st.integers(0, 2**32), st.integers(1, 40), st.booleans())
def test_order_group_names_and_sides_do_not_matter(seed, size, binary):
    rng = np.random.default_rng(seed)
    after, before = (
        rng.random((2, size)) < rng.random((2, 1)) if binary else rng.normal(size=(2, size))
    )
    groups, order = rng.integers(1 + size // 2, size=size), rng.permutation(size)
    result = paired_difference(after, before, groups)
    assert result.low <= result.value <= result.high
    names = [f"group {-group}" for group in groups[order]]
    shuffled = paired_difference(after[order], before[order], names)
    assert astuple(shuffled) == pytest.approx(astuple(result), abs=1e-9)
    value, low, high, *p_values = astuple(paired_difference(before, after, groups))
    assert (-value, -high, -low, *p_values) == pytest.approx(astuple(result), abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_units_and_copies_within_a_group_do_not_change_the_evidence(seed):
    after, before = np.random.default_rng(seed).normal(size=(2, 12))
    result, scaled = (
        paired_difference(after, before),
        paired_difference(3 * after + 7, 3 * before + 7),
    )
    assert (scaled.low / 3, scaled.high / 3, scaled.p_value) == pytest.approx(
        (result.low, result.high, result.p_value)
    )
    copies = np.repeat(np.arange(12), 4)
    assert astuple(paired_difference(after[copies], before[copies], copies)) == pytest.approx(
        astuple(result)
    )


@pytest.mark.parametrize("size", [1, 4, 30])
def test_holm_equals_statsmodels(size):
    p_values = (np.random.default_rng(size).random(size) ** 6).round(3)  # With ties and zeros.
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize(
    "arguments", [([1, 0], [1]), ([], []), ([np.nan], [1]), ([1, 0], [0, 1], [1])]
)
def test_bad_outcomes_are_refused(arguments):
    with pytest.raises(ValueError, match=r"outcomes|Outcomes"):
        paired_difference(*arguments)
