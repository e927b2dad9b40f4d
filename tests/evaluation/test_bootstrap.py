import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from porag_integrations import PoragError
from porag_integrations.evaluation import paired_bootstrap


def test_the_interval_agrees_with_the_normal_approximation():
    estimate = paired_bootstrap([0, 1] * 500)
    margin = 1.96 * 0.5 / 1000**0.5
    assert estimate.value == 0.5
    assert (estimate.low, estimate.high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.004)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.floats(-1, 1))
def test_pairing_cancels_what_the_runs_share(baseline, gain):
    estimate = paired_bootstrap(np.array(baseline) + gain, baseline, resamples=50)
    assert (estimate.low, estimate.value, estimate.high) == pytest.approx((gain,) * 3, abs=1e-9)


def test_another_statistic():
    assert paired_bootstrap([1, 2, 90], [1, 1, 1], statistic=np.median).value == 1


@pytest.mark.parametrize("sides", [([],), ([1], [1, 2]), ([float("nan")],)])
def test_bad_scores_are_refused(sides):
    with pytest.raises(PoragError, match="bootstrap needs"):
        paired_bootstrap(*sides)
