import base64
import json
import os

import lz4.frame
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from support import aws_sample_lines, json_lines, packed, read, refusal, sample, tank_rows
from wakeline import Refusal, audit_logs


def read_rllib(folder, path, *overrides):
    (folder / "job.toml").write_text(f"[logs]\npath = '{path}'")
    return read(folder / "job.toml", *overrides)


def read_records(folder, records, *overrides):
    (folder / "batches").write_text(json_lines(records))
    return read_rllib(folder, "batches", *overrides)


def batch(states, **columns):
    steps = len(states) - 1
    return {
        "type": "SampleBatch",
        "obs": states[:-1],
        "new_obs": states[1:],
        "actions": [0] * steps,
        "rewards": [1] * steps,
    } | columns


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "episodes", "mean_return", "terminals"),
    [
        ("rllib-pendulum/enormous.zip", 16_231, 82, -143.0, 0),
        ("rllib-pendulum-parquet", 16_231, 82, -143.0, 0),
        ("rllib-pendulum/pendulum_expert_sac_50eps.zip", 10_000, 50, -174.7, 0),
        ("rllib-pendulum/pendulum_medium_sac_50eps.zip", 10_000, 50, -524.3, 0),
        ("rllib-pendulum/pendulum_replay_v1.1.0.zip", 99_500, 500, -180.5, 0),
        ("rllib-pendulum/large.json", 6_000, 30, -209.7, 0),
        ("rllib-pendulum/small.json", 40, 1, -306.4, 0),
        ("rllib-cartpole/large.json", 4_137, 21, 197.0, 1),
        ("rllib-cartpole/small.json", 102, 3, 34.0, 3),
        ("rllib-cartpole/cartpole-v1.jsonl", 102, 3, 34.0, 3),
        ("rllib-cartpole-parquet", 420, 3, 200.0, 0),  # The last stops after 20 steps, and is not in the mean.
    ],
)
def test_published_logs_have_their_known_counts(tmp_path, name, steps, episodes, mean_return, terminals):
    audit = audit_logs(read_rllib(tmp_path, sample(name)))
    assert (audit.transitions, audit.episodes, audit.terminals) == (steps, episodes, terminals)
    assert audit.mean_return == pytest.approx(mean_return, abs=0.05)


@pytest.mark.slow
def test_every_transition_of_the_replay_file_obeys_the_pendulum_equation(tmp_path):
    data = read_rllib(tmp_path, sample("rllib-pendulum/pendulum_replay_v1.1.0.zip")).transitions
    speed = np.clip(data.state[:, 2] + 0.05 * (15 * data.state[:, 1] + 3 * data.action[:, 0]), -8, 8)
    assert len(data) == 500 * 198
    np.testing.assert_allclose(data.next_state[:, 2], speed, atol=1e-4)


@pytest.mark.slow
def test_packed_json_and_parquet_of_one_log_agree(tmp_path):
    zipped = read_rllib(tmp_path, sample("rllib-pendulum/enormous.zip")).transitions
    parquet = read_rllib(tmp_path, sample("rllib-pendulum-parquet")).transitions
    for part in ("state", "action", "reward", "next_state", "episode"):
        np.testing.assert_allclose(getattr(zipped, part), getattr(parquet, part), atol=1e-6)


@given(
    values=st.sampled_from(["<f4", "<f8", ">f8", "<i8", "u1"]).flatmap(
        lambda dtype: arrays(dtype, st.tuples(st.integers(2, 300), st.integers(1, 4)), elements=st.integers(0, 99))
    ),
    protocol=st.integers(3, 5),
    order=st.sampled_from("CF"),
)
def test_packed_columns_decode_to_the_array_that_was_packed(tmp_path_factory, values, protocol, order):
    column = packed(np.asarray(values, order=order), protocol)
    record = batch([0] * (len(values) + 1), obs=column, new_obs=column, eps_id=7)
    np.testing.assert_array_equal(read_records(tmp_path_factory.mktemp("log"), [record]).transitions.state, values)


@given(place=st.integers(0, 170), byte=st.integers(0, 255))
def test_a_damaged_packed_column_is_read_or_refused(tmp_path_factory, place, byte):
    pickled = bytearray(lz4.frame.decompress(base64.b64decode(packed(np.ones((3, 2))))))
    pickled[place % len(pickled)] = byte
    column = base64.b64encode(lz4.frame.compress(pickled)).decode()
    try:
        assert read_records(tmp_path_factory.mktemp("log"), [batch([[1, 1]] * 4, obs=column)]).rows == 3
    except Refusal as error:
        assert "row 1" in str(error)


def test_a_pickle_that_would_run_code_is_refused_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    assert 'row 1: "obs"' in refusal(read_records, tmp_path, [batch([0, 1], obs=packed(Payload()))])
    assert not (tmp_path / "marker").exists()


def test_the_aws_samples_data_reads_in_any_row_order_and_takes_its_names(tmp_path):
    rows = tank_rows(5)
    (tmp_path / "20260304_050607_00012_abcde").write_text(aws_sample_lines(reversed(rows)))
    dataset = read_rllib(tmp_path, "2026*", 'logs.states=["level", "target"]', "actions.pump={}")
    assert (dataset.state_names, dataset.action_names) == (["level", "target"], ["pump"])
    assert dataset.transitions.state[:20, 0].tolist() == [row["level"] for row in rows[-20:]]
    assert (len(dataset.transitions), len(dataset.returns), dataset.transitions.terminal.sum()) == (100, 5, 0)
    assert "2 elements" in refusal(read_rllib, tmp_path, "2026*", 'logs.states=["a", "b", "c"]')


def test_terminateds_and_truncateds_are_believed(tmp_path):
    ends = [([False, True], [False, False]), ([False, True], [False, False]), ([False, False], [False, True])]
    records = [batch([10 * i, 10 * i + 1, 10 * i + 2], terminateds=a, truncateds=b) for i, (a, b) in enumerate(ends)]
    data = read_records(tmp_path, records).transitions
    assert data.terminal.tolist() == [False, True, False, True, False, False]


def test_without_ids_an_episode_ends_where_the_next_state_does_not_follow(tmp_path):
    dataset = read_records(tmp_path, [batch([0, 1, 2]), batch([2, 3]), batch([50, 51, 52])])
    assert dataset.returns.tolist() == [3, 2]


def test_a_plant_that_runs_on_between_episodes_keeps_every_transition(tmp_path):
    records = [batch(list(range(5 * i, 5 * i + 6)), eps_id=[i] * 5) for i in range(4)]
    assert len(read_records(tmp_path, records).transitions) == 20


def test_a_short_column_is_refused_and_a_cut_line_is_left_out(tmp_path):
    good = batch([0, 1, 2])
    assert 'row 2: "actions"' in refusal(read_records, tmp_path, [good, good | {"actions": [0]}])
    assert read_records(tmp_path, [good, good | {"rewards": [1, np.nan]}]).dropped == {"bad_rows": 1}
    (tmp_path / "cut").write_text(json_lines([good]) + json.dumps(good)[:30])
    dataset = read_rllib(tmp_path, "cut")
    assert len(dataset.transitions) == 2 and "cut, row 2" in dataset.findings[0].message


def test_ids_that_start_again_in_each_file_do_not_hide_the_time_limit(tmp_path):
    for day in range(3):
        (tmp_path / f"day-{day}").write_text(aws_sample_lines(tank_rows(3, seed=day)))
    audit = audit_logs(read_rllib(tmp_path, "day-*"))
    assert (audit.episodes, audit.transitions, audit.terminals) == (9, 180, 0)
    assert "used whole" in refusal(read_rllib, tmp_path, "day-*", 'logs.states=["obs[1]", "obs[0]"]')


def test_a_multi_agent_batch_gives_one_trajectory_for_each_agent(tmp_path):
    def line(episode):
        # Two agents of one policy take turns, and a third has a policy of its own.
        turns = batch([[0]] * 5, eps_id=[episode] * 4, agent_index=[0, 1, 0, 1], t=[0, 0, 1, 1], rewards=[1, 10, 2, 20])
        turns |= {"obs": [[1], [11], [2], [12]], "new_obs": [[2], [12], [3], [13]], "dones": [0, 0, 1, 0]}
        alone = batch([[21], [22]], eps_id=[episode], agent_index=[2], t=[0], rewards=[100], dones=[1])
        return {"type": "MultiAgentBatch", "count": 2, "policy_batches": {"shared": turns, "own": alone}}

    dataset = read_records(tmp_path, [line(7), line(8)], "logs.time_limit=false")
    assert (dataset.returns.tolist(), dataset.teams.tolist()) == ([3, 30, 100] * 2, [0, 0, 0, 1, 1, 1])
    assert dataset.transitions.state[:5, 0].tolist() == [1, 2, 11, 12, 21]
    assert dataset.transitions.terminal[:5].tolist() == [False, True, False, False, True]
