"""From a time series to decisions."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from support import RUN_QUICKLY, read, refusal, small_log, steps_of, tank_job, tank_rows, write_csv
from wakeline import Policy, load_job, train
from wakeline.commands.predict import answers


def series(folder, rows, logs, **options):
    """Rows of time, state, action and reward."""
    return small_log(
        folder, "t,s,a,reward " + " ".join(",".join(map(str, row)) for row in rows), f'time = "t"\n{logs}', **options
    )


def message(dataset, kind):
    (found,) = [finding.message for finding in dataset.findings if finding.kind == kind]
    return found


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("level", "nan"),
        ("level", "F"),
        ("level", ""),
        ("level", -9999),
        ("pump", "Bad"),
        ("reward", "3.4e38"),
        ("run", ""),
    ],
)
def test_a_bad_cell_cuts_the_episode_and_is_shown(tmp_path, column, value, timed):
    rows = tank_rows(2)
    levels = [row["level"] for row in rows]
    rows[10][column] = value
    job = tank_job(tmp_path, rows=rows)
    job.write_text(job.read_text().replace('time = "step"', 'time = "step"' * timed))
    dataset = read(job)
    kept = [row for row in range(39) if row not in (9, 10, 19)]
    assert [(state, after) for state, _, after in steps_of(dataset)] == [(levels[i], levels[i + 1]) for i in kept]
    assert dataset.dropped == {"bad_rows": 1} and not dataset.transitions.terminal.any()
    assert f'logs.csv, row 12: "{column}" is {json.dumps(str(value)) if value else ""}' in message(dataset, "bad_rows")


@pytest.mark.parametrize("line", ["0,10,500", "0,10,500,1,2,3,4", "0,10,5\0\x93\x83"])
def test_a_damaged_line_is_counted_where_it_is(tmp_path, line):
    job = tank_job(tmp_path, rows=tank_rows(2))
    lines = (tmp_path / "logs.csv").read_text().splitlines()
    (tmp_path / "logs.csv").write_bytes("\n".join([*lines[:5], "", *lines[5:11], line, *lines[12:]]).encode("latin-1"))
    dataset = read(job)
    assert (len(dataset.transitions), dataset.dropped) == (36, {"damaged_rows": 1})
    assert "logs.csv, row 13." in message(dataset, "damaged_rows")


def test_a_log_with_no_good_row_is_refused_with_the_cause(tmp_path):
    assert 'row 2: "s" is "warm"' in refusal(read, small_log(tmp_path, "s,a,reward warm,1,1 cold,1,1"))


def test_an_episodes_first_row_needs_no_outcome_and_its_last_no_action(tmp_path):
    dataset = read(small_log(tmp_path, "s,a,reward 1,0, 2,0,5 3,,6", 'reward_row = "next"'))
    assert (steps_of(dataset), dataset.dropped) == ([(1, 5, 2), (2, 6, 3)], {})
    dataset = read(small_log(tmp_path, "s,a,reward 1,0,5 2,0,6 3,,"))
    assert (steps_of(dataset), dataset.returns.tolist()) == ([(1, 5, 2), (2, 6, 3)], [11])


def test_a_missing_row_cuts_unless_the_job_allows_the_gap(tmp_path):
    job = series(tmp_path, [(t, t, 0, 1) for t in [*range(8), *range(9, 12), 40, 41]], "")
    assert read(job).returns.tolist() == [8, 3, 2]
    assert "row 10 comes 2 after" in message(read(job), "gaps")
    assert read(job, "logs.max_gap=5").returns.tolist() == [11, 2]


def test_uneven_steps_are_no_gaps(tmp_path):
    times = np.random.default_rng(0).uniform(0.2, 3, 100).cumsum()
    dataset = read(series(tmp_path, [(t, t, 0, 1) for t in times], ""))
    assert dataset.returns.tolist() == [100] and "[logs] period" in message(dataset, "uneven_steps")


@pytest.mark.parametrize(
    ("period", "hours"), [("day", [2, 24, 24, 4]), ("8h", [2, *[8] * 6, 4]), ("week", [26, 28]), ("month", [2, 52])]
)
def test_episodes_follow_the_local_calendar(tmp_path, period, hours):
    times = [datetime(2026, 1, 31, 22) + timedelta(hours=hour) for hour in range(54)]
    job = series(tmp_path, [(f"{time.isoformat()}+05:30", 0, 0, 1) for time in times], f'episode_period = "{period}"')
    assert read(job).returns.tolist() == hours


def test_files_are_episodes_unless_they_overlap_or_the_job_joins_them(tmp_path):
    job = series(tmp_path, [], "")

    def returns(second, shift=0, *overrides):
        for name, times, plus in (("1", range(10), 0), ("2", second, shift)):
            write_csv(tmp_path / f"days/{name}.csv", [{"t": t, "s": t + plus, "a": 0, "reward": 1} for t in times])
        return read(job, "logs.path=days", *overrides).returns.tolist()

    assert returns(range(10, 15)) == [10, 5]
    assert returns(range(10, 15), 0, "logs.max_gap=1") == returns(range(7, 15)) == [15]
    assert returns(range(7, 15), 0.5, "logs.max_gap=1") == [10, 8]


@pytest.mark.parametrize("episode", ["", "logs.episode=run"])
def test_runs_that_start_alike_stay_apart_and_a_rounded_copy_counts_once(tmp_path, episode):
    def returns(*files):
        for name, states in enumerate(files):
            write_csv(
                tmp_path / f"runs/{name}.csv",
                [{"run": 1, "t": t, "s": s, "a": 0, "reward": 1} for t, s in enumerate(states)],
            )
        return read(series(tmp_path, [], ""), "logs.path=runs", *filter(None, [episode])).returns.tolist()

    assert returns([0] * 14 + [1] * 6, [0] * 14 + [2] * 6) == [20, 20]
    assert returns([t / 7 for t in range(20)], [round(t / 7, 2) for t in range(25)]) == [25]


def test_an_id_that_comes_again_in_one_file_with_its_times_is_another_run(tmp_path):
    rows = [row | {"run": row["run"] % 2} for row in tank_rows(4)]
    assert read(tank_job(tmp_path, rows=rows)).steps.tolist() == [20] * 4


def test_a_time_of_day_runs_on_over_midnight(tmp_path):
    for clock in (lambda t: f"{(22 + t) % 24}:00", lambda t: f"{22 + t}:00:00"):
        assert steps_of(read(series(tmp_path, [(clock(t), t, 0, 0) for t in range(24)], ""))) == [
            (t, 0, t + 1) for t in range(23)
        ]


def test_an_event_column_may_be_empty_and_a_terminal_that_is_filtered_out_is_pointed_out(tmp_path):
    job = small_log(tmp_path, "s,a,reward,event 1,0,0, 2,0,0,trip 3,0,0, 4,0,0,", """terminal = 'event == "trip"'""")
    assert steps_of(read(job)) == [(1, 0, 2), (2, 0, None), (3, 0, 4)]
    assert "row 3 is terminal" in message(read(job, "logs.where=s != 2"), "lost_terminals")


def test_rows_that_differ_at_one_time_are_both_left_out(tmp_path):
    dataset = read(series(tmp_path, [(5, 99, 0, 1), *((t, t, 0, 1) for t in range(12))], ""))
    assert (dataset.returns.tolist(), dataset.dropped) == ([5, 6], {"clashing_rows": 2})
    assert "[logs] episode" in refusal(read, series(tmp_path, [(t // 2 * 7, t, 0, 1) for t in range(12)], ""))


def test_resampling_takes_the_first_state_the_mean_action_and_the_summed_reward(tmp_path):
    job = series(tmp_path, [(20 * t, t, [0, 0, 9][t % 3], t) for t in range(2, 12)], 'period = "1min"')
    dataset = read(job)
    assert steps_of(dataset) == [(3, 12, 6), (6, 21, 9)] and dataset.transitions.action.tolist() == [[3], [3]]
    assert dataset.dropped == {"resampled": 1}
    assert read(job, "actions.a={ values = [0, 9] }").transitions.action.tolist() == [[0], [0]]
    assert read(job, "logs.reward=next(s) - s").transitions.reward.tolist() == [3, 3]
    assert "20 apart" in refusal(read, job, "logs.period=5s")


def test_a_reward_can_look_at_the_next_row_of_its_own_episode(tmp_path):
    job = small_log(tmp_path, "run,s,a A,1,0 A,4,0 B,10,0 B,12,0", 'episode = "run"\nreward = "next(s) - s - 1"')
    assert (steps_of(read(job)), read(job).returns.tolist()) == ([(1, 2, 4), (10, 1, 12)], [2, 1])
    assert steps_of(read(job, "logs.last_row_is_terminal=true"))[:2] == [(1, 2, 4), (4, -1, None)]


@pytest.mark.parametrize("where", ['mode == "auto"', "mode not in ('manual', 'off') and 0 < s < 9", "enabled"])
def test_a_filter_drops_rows_and_cuts(tmp_path, where):
    text = "s,a,reward,mode,enabled 1,0,0,AUTO,on 2,0,0,Auto,on 3,,0,manual,off 4,0,0,auto,on 5,0,0,auto,on"
    dataset = read(small_log(tmp_path, text, f"where = {json.dumps(where)}"))
    assert (steps_of(dataset), dataset.dropped) == ([(1, 0, 2), (4, 0, 5)], {"filtered": 1})


def test_missing_value_markers_can_be_declared_or_turned_off(tmp_path):
    job = small_log(tmp_path, "s,a,reward 1,0,0 2,0,0 -1,0,0 3,0,0 -9999,0,0 4,0,0")
    assert steps_of(read(job)) == [(1, 0, 2), (2, 0, -1), (-1, 0, 3)]
    assert steps_of(read(job, "logs.missing=[-1, -9999]")) == [(1, 0, 2)]
    assert len(read(job, "logs.missing=[]").transitions) == 5
    assert [state for state, *_ in steps_of(read(job, "logs.hold=1"))] == [1, 2, -1, 3, 3]


def test_a_long_export_holds_tags_that_report_on_change_and_misses_those_that_are_sampled(tmp_path):
    records = [f"{t},s,{t},Good" for t in range(30) if t != 10] + [f"{t},reward,1,Good" for t in range(30)]
    records += ["0,a,2,Good", "20,a,5,Good", "3,other,0,Good", "25,a,0,Bad_DeviceFailure", "27,a,5,Good"]
    dataset = read(small_log(tmp_path, " ".join(["t,Messstelle,Wert,Quality", *records]), 'time = "t"'))
    kept = [t for t in range(29) if t not in (9, 10, 24, 25, 26)]
    assert dataset.transitions.state[:, 0].tolist() == kept
    assert dataset.transitions.action[:, 0].tolist() == [2 if t < 20 else 5 for t in kept]


def test_tags_with_times_of_their_own_are_lined_up_by_the_period(tmp_path):
    records = [f"{10 * t + lag},{tag},{t}" for t in range(9) for lag, tag in ((1, "s"), (4, "a"), (7, "reward"))]
    job = small_log(tmp_path, " ".join(["t,tag,value", *records]), 'time = "t"')
    assert "[logs] period" in refusal(read, job)
    assert steps_of(read(job, "logs.period=10")) == [(t, t, t + 1) for t in range(8)]


def test_history_adds_earlier_states_and_actions(tmp_path):
    dataset = read(small_log(tmp_path, "s,a,reward 10,1,0 20,2,0 30,3,0 40,4,0", "history = 2"))
    assert dataset.state_names == ["s", "s[t-1]", "a[t-1]", "s[t-2]", "a[t-2]"]
    assert dataset.transitions.state.tolist() == [[30, 20, 2, 10, 1]]
    assert dataset.transitions.next_state.tolist() == [[40, 30, 3, 20, 2]]


def test_predict_builds_a_policys_history_from_raw_rows(tmp_path):
    job = tank_job(tmp_path, RUN_QUICKLY)
    train(load_job(job, ["logs.history=1", "judge.model_updates=20"]), tmp_path)
    policy, rows = Policy(tmp_path), tank_rows(1)[:3]
    assert policy.info.states == ["level", "target", "level[t-1]", "target[t-1]", "pump[t-1]"]
    write_csv(tmp_path / "new.csv", [rows[2] | {"pump": ""}, rows[0], rows[1]])
    given = [json.loads(line) for line in answers(tmp_path, str(tmp_path / "new.csv"), [])]
    inputs = [
        [rows[now]["level"], rows[now]["target"], *(rows[now - 1][key] for key in ("level", "target", "pump"))]
        for now in (2, 1)
    ]
    assert [given[0]["action"]["pump"], given[2]["action"]["pump"]] == policy.act(inputs)[:, 0].tolist()
    assert [(answer["row"], answer.get("padded")) for answer in given] == [(2, None), (3, True), (4, None)]
    write_csv(tmp_path / "new.csv", [rows[0], rows[1] | {"level": -9999}, rows[2]])
    given = [json.loads(line) for line in answers(tmp_path, str(tmp_path / "new.csv"), [])]
    assert [(answer["row"], answer["padded"]) for answer in given] == [(2, True), (4, True)]
    write_csv(tmp_path / "new.csv", [row | {"step": row["step"] / 10} for row in rows])
    assert "logs.period=1" in refusal(list, answers(tmp_path, str(tmp_path / "new.csv"), []))
