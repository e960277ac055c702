import gzip
import json
import zipfile

import duckdb
import numpy as np
import pytest

from support import STEPS, json_lines, read, refusal, small_log, steps_of, tank_job, tank_rows, write_csv
from wakeline.plant.scaled_log import ScaledLog

TWO_RUNS = "run,s,a,reward,done A,1,0,10,false A,2,0,20,false A,3,0,30,true B,7,0,1,false B,8,0,2,false"


def test_a_terminal_row_is_a_transition_and_a_cut_row_only_counts_in_the_return(tmp_path):
    dataset = read(small_log(tmp_path, TWO_RUNS, 'episode = "run"\nterminal = "done"'))
    assert steps_of(dataset) == [(1, 10, 2), (2, 20, 3), (3, 30, None), (7, 1, 8)]
    assert dataset.returns.tolist() == [60, 3]


def test_a_terminal_ends_an_episode_that_has_no_id(tmp_path):
    assert read(small_log(tmp_path, TWO_RUNS, 'terminal = "done"')).returns.tolist() == [60, 3]


def test_with_the_reward_in_the_next_row_the_end_is_there_too(tmp_path):
    dataset = read(small_log(tmp_path, TWO_RUNS, 'episode = "run"\nterminal = "done"\nreward_row = "next"'))
    assert steps_of(dataset) == [(1, 20, 2), (2, 30, None), (7, 2, 8)]
    assert dataset.returns.tolist() == [50, 2]


def test_a_row_with_its_own_next_state_is_a_transition(tmp_path):
    job = small_log(tmp_path, "s,a,reward,later 1,0,5,2 2,0,6,3", 'next_states = ["later"]')
    assert steps_of(read(job)) == [(1, 5, 2), (2, 6, 3)]


def test_interleaved_and_shuffled_rows_are_put_in_order(tmp_path):
    text = "run,at,s,a,reward A,2026-01-01T10:00:00,3,0,0 B,2026-01-01T09:00:00,7,0,0 A,2026-01-01T09:00:00,2,0,0"
    text += " B,2026-01-01T09:30:00,8,0,0 A,2026-01-01T10:30:00+02:00,1,0,0"
    assert steps_of(read(small_log(tmp_path, text, 'episode = "run"\ntime = "at"'))) == [
        (1, 0, 2),
        (2, 0, 3),
        (7, 0, 8),
    ]


def test_an_unused_episode_column_is_pointed_out(tmp_path):
    findings = read(small_log(tmp_path, TWO_RUNS.replace("run,", "episode_id,"))).findings
    assert any('"episode_id"' in finding.message and finding.severity == "warning" for finding in findings)


def test_the_reward_can_be_an_expression(tmp_path):
    job = small_log(
        tmp_path, "s,a,cost-eur 1,2,3 4,5,6 0,0,0", 'reward = "-abs(s - 2) ** 2 + max(a, 3) * (`cost-eur` > 4)"'
    )
    assert read(job).transitions.reward.tolist() == [-1, 1]


@pytest.mark.parametrize(
    "reward", ["__import__('os').getcwd()", "s.real", "open('x')", "s +", "1 / (s - 1)", "9**9**9"]
)
def test_a_reward_is_only_finite_arithmetic(tmp_path, reward):
    assert "reward" in refusal(read, small_log(tmp_path, TWO_RUNS, f"reward = {json.dumps(reward)}"))


def write_parquet(path, rows):
    path.with_suffix(".tmp").write_text(json_lines(rows))
    duckdb.read_json(str(path.with_suffix(".tmp"))).write_parquet(str(path))


def write_zip(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("part-10", json_lines(rows[30:]))
        archive.writestr("part-2", json_lines(rows[:30]))
        archive.writestr("__MACOSX/._part-2", b"\0\5")


def write_folder(path, rows):
    write_csv(path / "[a]/1.csv", rows[:30])
    write_csv(path / "b/1.csv", rows[30:])
    (path / "README.md").write_text("Notes")
    (path / "_SUCCESS").touch()


@pytest.mark.parametrize(
    "write",
    [
        write_parquet,
        write_zip,
        write_folder,
        lambda path, rows: path.write_text(json_lines(rows)),
        lambda path, rows: path.write_text(json.dumps(rows, indent=2)),
        lambda path, rows: path.write_bytes(gzip.compress(json_lines(rows).encode())),
    ],
)
def test_every_format_gives_the_same_transitions(tmp_path, write):
    rows = tank_rows(3)
    job = tank_job(tmp_path, rows=rows)
    write(tmp_path / "other", rows)
    data = read(job, "logs.path=other").transitions
    assert data.state[:, 0].tolist() == [row["level"] for row in rows if row["step"] < STEPS - 1]
    assert data.digest() == read(job).transitions.digest()


@pytest.mark.parametrize("write", [write_csv, write_parquet, lambda path, rows: path.write_text(json_lines(rows))])
def test_a_list_column_stands_for_its_elements(tmp_path, write):
    job = small_log(tmp_path, "", actions="a = { min = [0, -5], max = [1, 5] }")
    write(tmp_path / "log.csv", [{"s": [i, -i], "a": [0.5, i], "reward": 0} for i in range(3)])
    dataset = read(job)
    assert (dataset.state_names, dataset.action_min.tolist()) == (["s[0]", "s[1]"], [0, -5])
    assert dataset.transitions.next_state.tolist() == [[1, -1], [2, -2]]
    write(tmp_path / "log.csv", [{"s": s, "a": [0, 0], "reward": 0} for s in ([1, 2], [1, 2, 3])])
    assert "a list of 2" in read(job).findings[0].message


@pytest.mark.parametrize("timed", [True, False])
def test_ids_that_start_again_in_each_file_are_separate_episodes(tmp_path, timed):
    job = tank_job(tmp_path)
    if not timed:
        job.write_text(job.read_text().replace('time = "step"', ""))
    for day in (1, 2):
        write_csv(tmp_path / f"day{day}.csv", tank_rows(3, seed=day))
    dataset = read(job, "logs.path=day*.csv")
    assert (len(dataset.returns), len(dataset.transitions)) == (6, 6 * (STEPS - 1))


@pytest.mark.parametrize("location", ["logs", "logs/", "logs/*.csv", "logs/day", "logs/day 1.csv"])
def test_an_s3_location_reads_its_objects_and_no_neighbours(tmp_path, s3, location):
    job = tank_job(tmp_path)
    s3.upload_file(str(tmp_path / "logs.csv"), "plant", "logs/day 1.csv")
    s3.put_object(Bucket="plant", Key="logs-old/other.csv", Body=b"x,y\n1,2\n")
    assert read(job, f"logs.path=s3://plant/{location}").transitions.digest() == read(job).transitions.digest()
    assert "no logs at s3://plant/none" in refusal(read, job, "logs.path=s3://plant/none")


def test_the_split_holds_out_whole_episodes(tmp_path):
    log = ScaledLog.of(read(tank_job(tmp_path)), discount=0.9)
    episode = log.dataset.transitions.episode
    assert len(set(episode[log.held_out])) == 12
    assert not set(episode[log.held_out]) & set(episode[~log.held_out])


@pytest.mark.parametrize("episodes", [400, 1])
def test_a_sample_of_a_large_log_keeps_whole_segments_and_the_scale_of_a_return(tmp_path, episodes):
    rows = [
        row | {"run": i // (8000 // episodes), "step": i, "level": i, "reward": 1}
        for i, row in enumerate(tank_rows(400))
    ]
    log = ScaledLog.of(read(tank_job(tmp_path, rows=rows)), discount=0.9, most_transitions=2000)
    data = log.dataset.transitions
    assert 2000 <= len(data) <= 3000 and (np.diff(data.state[:, 0])[np.diff(data.episode) == 0] == 1).all()
    assert log.audit.mean_return == 8000 / episodes
    assert log.log_sample.steps_per_episode == pytest.approx(8000 / episodes)


def test_a_lone_episode_holds_out_its_end(tmp_path):
    log = ScaledLog.of(read(tank_job(tmp_path, rows=tank_rows(1))), discount=0.9)
    assert log.held_out.tolist() == [False] * 13 + [True] * 6


def test_a_coarse_sensor_is_not_taken_for_a_set_point(tmp_path):
    pumps = np.random.default_rng(0).choice([0, 4, 8], 3000, p=[0.015, 0.97, 0.015])
    levels = np.append(0, np.cumsum(np.sign(pumps - 4)))
    rows = [{"run": 0, "step": i, "level": levels[i], "target": 1, "pump": pumps[i], "reward": 0} for i in range(3000)]
    assert read(tank_job(tmp_path, rows=rows)).external.tolist() == [False, True]


def test_a_set_point_is_found_unless_the_job_says_otherwise(tmp_path):
    job = tank_job(tmp_path)
    assert read(job).external.tolist() == [False, True]
    assert read(job, "logs.external=[]").external.tolist() == [False, False]
    assert 'Did you mean "target"' in refusal(read, job, "logs.external=targt")


def test_a_limit_that_float32_rounded_is_still_within_limits(tmp_path):
    job = small_log(
        tmp_path, "s,a,reward" + f" 1,{float(np.float32(0.1))},0 2,0,0" * 6, actions="a = { min = 0, max = 0.1 }"
    )
    assert not [finding for finding in read(job).findings if finding.severity == "fatal"]


def test_an_undeclared_discrete_value_is_fatal(tmp_path):
    job = small_log(tmp_path, "s,a,reward 1,0,0 2,5,0 3,7,0", actions="a = { values = [0, 5] }")
    assert 'row 4: the action "a" is 7' in refusal(read(job).require_usable)


def test_a_column_name_is_never_part_of_a_query(tmp_path):
    name = "s\" FROM range(9); -- '"
    job = small_log(tmp_path, "")
    write_csv(tmp_path / "log.csv", [{name: i, "a": 0, "reward": 0} for i in range(3)])
    assert steps_of(read(job, f"logs.states=[{json.dumps(name)}]")) == [(0, 0, 1), (1, 0, 2)]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("one_file", [True, False])
def test_nothing_is_learned_between_runs_that_share_an_id(tmp_path, timed, one_file):
    days = [[row | {"step": 1000 * day + row["step"]} for row in tank_rows(3, seed=day)] for day in range(3)]
    job = tank_job(tmp_path)
    if not timed:
        job.write_text(job.read_text().replace('time = "step"', ""))
    for number, rows in enumerate([[row for day in days for row in day]] if one_file else days):
        write_csv(tmp_path / f"days/{number}.csv", rows)
    dataset = read(job, "logs.path=days")
    assert (len(dataset.returns), len(dataset.transitions)) == (9, 9 * (STEPS - 1))


def test_a_terminal_flag_that_stays_on_is_pointed_out(tmp_path):
    job = small_log(tmp_path, TWO_RUNS.replace("20,false", "20,true"), 'episode = "run"\nterminal = "done"')
    assert any("stays true for 1 rows" in finding.message for finding in read(job).findings)


def test_an_agent_column_parts_the_rows_of_one_episode(tmp_path):
    rows = "run,train,s,a,reward 1,red,0,1,1 1,blue,5,2,10 1,red,1,3,2 1,blue,6,4,20 2,red,8,5,4 2,red,9,6,4"
    dataset = read(small_log(tmp_path, rows, 'episode = "run"\nagent = "train"'))
    assert steps_of(dataset) == [(0, 1, 1), (5, 10, 6), (8, 4, 9)] and dataset.teams.tolist() == [0, 0, 1]
