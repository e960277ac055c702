import numpy as np
import pytest

from data_sets import MODEL, data_set_job, drifting, drifting_return, exact_pid, gains, noisy, spring, toppling
from linear_policy import LinearPolicy
from support import read
from wakeline import evaluate, load_job
from wakeline.plant import backtest


def judged(job, policy):
    return evaluate(load_job(job, MODEL), policy.save(job.parent / "theirs.onnx"), job.parent)


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "better"), (-0.1, "worse")])
def test_a_wide_log_is_judged_in_an_ensemble(tmp_path, gain, verdict):
    policy = LinearPolicy(gains(gain), [0, 0], -1, 1)
    result = judged(data_set_job(tmp_path, drifting(noisy(0.7), 300, 0)), policy)
    assert (result.verdict, result.backtest.family, result.loops) == (verdict, "ensemble", [])
    assert result.gain.estimate == pytest.approx(drifting_return(policy.act) - drifting_return(noisy(0.7)), rel=0.3)


@pytest.mark.slow
def test_the_backtest_tells_the_policies_of_a_mixed_log_apart_in_any_order(tmp_path):
    parts = [np.concatenate(both) for both in zip(drifting(noisy(0), 150, 0), drifting(noisy(3), 150, 1), strict=True)]
    policy, mean = LinearPolicy(gains(2.5), [0, 0], -1, 1), parts[2].sum(axis=1).mean()
    for step in (1, -1):
        result = judged(data_set_job(tmp_path, [part[::step] for part in parts]), policy)
        worst, *_, best = result.backtest.groups
        assert result.baseline_return == pytest.approx(mean, rel=1e-4) and result.verdict == "better"
        assert worst.modelled < mean < best.modelled == pytest.approx(drifting_return(noisy(3)), rel=0.03)


@pytest.mark.slow
def test_falls_that_the_model_misses_are_not_counted_as_a_gain(tmp_path):
    policy = LinearPolicy(gains(3), [0, 0], -1, 1)
    result = judged(data_set_job(tmp_path, toppling(noisy(0.3), 300, 0)), policy)
    ours, logged = (toppling(act, 5000, 1)[2].sum(axis=1).mean() for act in (policy.act, noisy(0.3)))
    assert ours < logged and (result.verdict, result.backtest.passed) == ("cannot_tell", True)
    assert result.gain.estimate == pytest.approx(drifting_return(policy.act) - drifting_return(noisy(0.3)), rel=0.2)
    assert result.baseline_return == pytest.approx(result.logged_return)


def test_a_model_that_fails_its_backtest_gives_no_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(backtest, "TOLERANCE", -1)
    result = judged(data_set_job(tmp_path, drifting(noisy(0.7), 100, 0)), LinearPolicy(gains(1), [0, 0], -1, 1))
    assert (result.verdict, result.cause, result.gain) == ("cannot_tell", "failed_backtest", None)


@pytest.mark.slow
def test_a_policy_that_rests_short_of_its_target_is_not_paid_as_if_it_had_arrived(tmp_path):
    """Under an exact PID the plant rests only at its target, so a learned reward can take the rest for the cause."""
    parts, timid = spring(exact_pid(), 300, 0), LinearPolicy([-0.3, -2, 0.3], 0, -1, 1)
    truth = spring(timid.act, 2000, 9)[2].sum(axis=1).mean() - parts[2].sum(axis=1).mean()
    job = data_set_job(tmp_path, parts)
    result = judged(job, timid)
    assert read(job).external.tolist() == [False, False, True]
    assert truth < 0 and result.verdict != "better" and (not result.gain or result.gain.low < truth)


@pytest.mark.parametrize("goes_back", [False, True])
def test_a_flag_that_never_goes_back_may_be_a_trip_and_is_not_external(tmp_path, goes_back):
    state, action, reward, after = drifting(noisy(0.3), 200, 0)
    jumps = (np.random.default_rng(0).random(reward.shape) < 0.02).cumsum(axis=1)
    after[..., -1] = jumps % 2 if goes_back else jumps > 0
    state[..., -1] = np.pad(after[:, :-1, -1], ((0, 0), (1, 0)))
    dataset = read(data_set_job(tmp_path, [state, action, reward, after]))
    assert dataset.external.tolist() == [False] * 15 + [goes_back]


def test_a_stock_that_only_a_rare_action_moves_is_not_external(tmp_path):
    random = np.random.default_rng(0)
    orders = random.random((100, 100, 1)) < 0.03
    stock = np.cumsum(np.pad(orders * random.uniform(0.5, 1.5, orders.shape), ((0, 0), (1, 0), (0, 0))), axis=1)
    assert not read(data_set_job(tmp_path, [stock[:, :-1], orders, stock[:, 1:, 0], stock[:, 1:]])).external.any()
