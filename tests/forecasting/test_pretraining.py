"""The generator and the script that the network is pretrained with."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from generated import Draws, Job, draw_job, draw_series, draw_slow_seller, train

from recurra.forecasting.predictors.pretrained.weights import read_network, shipped_network, write_network


def drawn(seed, count):
    draws = Draws(np.random.PCG64(seed))
    return [(job := draw_job(draws), draw_series(draws, job)[0]) for _ in range(count)]


@pytest.fixture
def small_batches(monkeypatch):
    for name, value in (("_POOL", 1), ("_PASSES", 2), ("_BATCH", train.ROWS)):
        monkeypatch.setattr(train, name, value)


def test_the_generator_is_seeded_and_covers_the_everyday_kinds():
    many = drawn(0, 500)
    assert all(np.array_equal(a[1], b[1], equal_nan=True) for a, b in zip(many, drawn(0, 20), strict=False))
    assert all(len(y) == job.history + job.horizon and np.isfinite(y[0]) and not np.isinf(y).any() for job, y in many)
    assert {1, 4, 7, 12, 24, 52, 96, 288} < {job.season for job, _ in many}
    assert any(job.season % 1 for job, _ in many)
    kinds = {
        "gaps": lambda y: np.isnan(y).any(),
        "signed": lambda y: np.nanmin(y) < 0,
        "intermittent": lambda y: (y == 0).mean() > 0.5,
        "spikes": lambda y: np.nanmax(y) > 10 * np.nanquantile(y, 0.95) > 0,
    }
    shares = {name: np.mean([kind(y) for _, y in many]) for name, kind in kinds.items()}
    assert all(0.02 < share < 0.25 for share in shares.values()), shares


def test_the_rarer_courses_are_sound_and_add_series_that_stand_still():
    draws, job = Draws(np.random.PCG64(0)), Job(7, 0, 100, 14, False)

    def share_that_steps(rare):
        many = np.array([draw_series(draws, job, rare)[0] for _ in range(1500)])
        assert np.isfinite(many).all()
        changes = (np.diff(many) != 0).sum(axis=1)
        return np.mean((changes > 0) & (changes < 6) & (many > 0).all(axis=1))

    assert share_that_steps(True) > 2 * share_that_steps(False)


def test_slow_sellers_sell_as_much_as_is_expected_of_them():
    draws, job = Draws(np.random.PCG64(0)), Job(7, 364, 200, 14, False)
    sales, expected = np.stack([draw_slow_seller(draws, job) for _ in range(1000)], axis=1)
    assert (sales == sales.round()).all() and (sales == 0).mean() > 0.8 and not sales[expected == 0].any()
    assert sales.sum() == pytest.approx(expected.sum(), rel=0.03)


def test_generated_series_have_the_season_of_their_job():
    draws = Draws(np.random.PCG64(0))
    changes = pd.DataFrame([draw_series(draws, Job(12, 0, 200, 0, False))[0] for _ in range(150)]).T.diff()
    changes = changes.loc[:, changes.iloc[20:-20].std() > 0]
    at = {lag: changes.corrwith(changes.shift(lag)).median() for lag in (7, 12)}
    assert at[12] > 0.05 > abs(at[7])


def test_the_shipped_network_is_the_one_that_the_script_trains():
    network = shipped_network()
    assert network.architecture == train.ARCHITECTURE
    assert sum(weight.nbytes for weight in network.state_dict().values()) < 8e6


def test_pretraining_can_go_on_from_given_weights(tmp_path, small_batches):
    write_network(shipped_network(), tmp_path / "start")
    train.train(tmp_path, 2, start=tmp_path / "start")
    start, found = shipped_network().state_dict(), read_network(tmp_path / "weights.safetensors").state_dict()
    assert 0 < max((found[name] - weight).abs().max() for name, weight in start.items()) < 1e-3


def test_only_the_later_stages_score_the_mean_against_a_known_rate(small_batches):
    early, late = (next(train.batches(Draws(np.random.PCG64(0)), train.ARCHITECTURE, stage)) for stage in (3, 4))
    assert early.expected.isnan().all() and late.expected.isfinite().any()
    network = train.PretrainedNetwork(train.ARCHITECTURE)
    without = late._replace(expected=late.expected * torch.nan)
    assert train.loss(network, without) < train.loss(network, late) < torch.inf


def test_an_interrupted_pretraining_ends_with_the_same_weights(tmp_path, small_batches):
    train.train(tmp_path / "whole", 4, save_every=2)
    with mock.patch("builtins.print", side_effect=[None, KeyboardInterrupt]), pytest.raises(KeyboardInterrupt):
        train.train(tmp_path / "parts", 4, save_every=2)
    train.train(tmp_path / "parts", 4, save_every=2)
    whole, parts = (safetensors.torch.load_file(tmp_path / each / "weights.safetensors") for each in ("whole", "parts"))
    assert whole["out.weight"].any() and all(torch.equal(whole[name], parts[name]) for name in whole)


def test_going_on_from_a_stage_gives_the_weights_of_a_run_from_scratch(tmp_path, small_batches):
    train.train_in_stages(tmp_path / "whole", (2, 2))
    first = tmp_path / "whole" / "stage-1" / "weights.safetensors"
    train.train_in_stages(tmp_path / "later", (2, 2), start=first, done=1)
    whole, later = ((tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "later"))
    assert whole == later != first.read_bytes()
