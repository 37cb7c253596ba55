"""`tail_of`: the chances that it gives are those of the distribution that a sample came from."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.signal import lfilter

from recurra.forecasting.detection.tails import tail_of


def tail(sizes):
    x = torch.tensor(np.log1p(sizes), dtype=torch.float32)
    changes = (x.diff() != 0).sum(dim=-1, keepdim=True)
    return tail_of(x, torch.tensor(1), torch.tensor(True), torch.tensor(False), changes)


@pytest.mark.parametrize("law", [stats.halfnorm(), stats.expon(), stats.lomax(2), stats.lognorm(1)])
@pytest.mark.parametrize("steps", [100, 2000])
@pytest.mark.parametrize("chance", [1e-3, 1e-4])
def test_a_new_value_passes_a_limit_about_as_often_as_promised(law, steps, chance):
    found = tail(law.rvs((300, steps), random_state=0))
    limits = found.reach(torch.tensor(chance))
    assert law.sf(limits.expm1()).mean() < 2.5 * chance
    assert steps < 1000 or law.sf(limits.expm1()).mean() > chance / 20  # a long sample gives no needless leeway
    assert (found.rarity(limits) > -np.log(chance) - 0.01).all()


def test_within_the_sample_a_chance_is_a_rank():
    chances = np.array([0.2, 0.05, 0.01])
    found = tail(stats.lomax(3).rvs((100, 2000), random_state=0))
    rarity = found.rarity(torch.tensor(np.log1p(stats.lomax(3).isf(chances))))
    np.testing.assert_allclose((-rarity).exp().mean(dim=0), chances, rtol=0.25)


def test_a_dependent_sample_counts_for_fewer_values():
    noise = np.random.default_rng(0).normal(size=(50, 2000))
    assert tail(abs(noise)).independent.median() > 1500
    assert tail(abs(lfilter([0.2], [1, -0.98], noise))).independent.median() < 200


@pytest.mark.parametrize(("spikes", "largest"), [(5, 3.5), (40, 50)])
def test_rare_spikes_are_incidents_and_common_ones_are_not(spikes, largest):
    sizes = abs(np.random.default_rng(0).normal(size=2000))
    sizes[:: 2000 // spikes] = 50
    assert tail(sizes).largest.expm1().item() == pytest.approx(largest, rel=0.25)
