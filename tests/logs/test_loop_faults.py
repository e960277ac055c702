"""Loops whose parts, settings and faults are known, through `init --loop` and the audit."""

import numpy as np
import pytest

from wakeline import audit_logs, draft_job, load_job, read_logs

ROWS, PERIOD = 2400, 10
STILL = np.zeros(ROWS)
STEPS = np.repeat([0, 3, -1, 2, -3, 1, 4, -2], [260, 340, 280, 310, 330, 270, 290, 320])
IN_MANUAL = np.arange(ROWS) % 800 > 600


def loop(p=1.5, i=20.0, wanted=STEPS, lag=20, dead_time=3, load=STILL, dither=0.0, play=0.0, top=100, manual=STILL):
    """The measurement, the set point and the output of a PI on a lag with a gain of 1.5."""
    random, rows, valves = np.random.default_rng(0), [], [50.0] * (dead_time + 1)
    level, drift, integral, output = 0.0, 0.0, 50.0, 50.0
    for row in range(ROWS):
        measured = level + random.normal(0, 0.08)
        error, drift = wanted[row] - measured, 0.99 * drift + random.normal(0, 0.12)
        integral = output - p * error if manual[row] else min(integral + p * error / i, top - p * error)
        if not manual[row]:
            output = integral + p * error + random.normal(0, dither)
        valves.append(min(max(valves[-1], output - play / 2), output + play / 2))
        level += (1.5 * (valves[-1 - dead_time] - 50) + drift + load[row] - level) / lag
        rows.append((20 + measured, 20 + wanted[row], output))
    return np.array(rows).T


def drafted(folder, names, columns):
    times = (np.datetime64("2026-03-02T00:00:00") + PERIOD * np.arange(len(columns[0]))).astype(str)
    cells = np.column_stack([times, *(own if own.dtype.kind == "U" else own.round(4).astype(str) for own in columns)])
    np.savetxt(folder / "log.csv", cells, "%s", ",", header=",".join(["time", *names]), comments="")
    draft_job(str(folder / "log.csv"), folder / "job.toml", loop=True)
    return load_job(folder / "job.toml")


def audited(folder, columns, names=("pv", "sp", "op")):
    return audit_logs(read_logs(drafted(folder, names, columns)))


def kinds(audit):
    return {finding.kind for finding in audit.findings}


@pytest.mark.parametrize(
    ("names", "settings"),
    [
        (("T_out", "T_ref", "Q"), {}),
        (("CV", "SP", "MV"), {"wanted": STILL}),
        (("speed_feedback", "speed_command", "torque"), {}),
        ("abc", {"wanted": STILL}),
        ("abc", {"wanted": -np.arange(ROWS) / 200}),
        ("abc", {"wanted": STILL, "dither": 1, "load": 3 * STEPS}),
    ],
)
def test_a_loop_is_found_and_recovered_whatever_its_tags_are_called(tmp_path, names, settings):
    (found,) = audited(tmp_path, loop(**settings), names).loops
    assert (found.measurement, found.set_point, found.action) == tuple(names)
    assert (found.logged.gain, found.logged.integral_time) == pytest.approx((1.5, 20 * PERIOD), rel=0.15)


def test_a_logged_error_is_neither_the_output_nor_a_load(tmp_path):
    pv, sp, op = loop()
    job = drafted(tmp_path, "abcd", (pv, sp, op, sp - pv))
    assert (job.logs.states, list(job.actions)) == (("a", "b"), ["c"])


def test_a_relays_status_is_not_its_command(tmp_path):
    rows, level, on = [], 20.0, 0.0
    for wanted in 20 + STEPS:
        on = float(level < wanted + (1 if on else -1))
        rows.append((level, wanted, on))
        level += (5 + 30 * on - level) / 60
    level, wanted, on = np.array(rows).T
    assert list(drafted(tmp_path, "abcd", (level, wanted, np.roll(on, 1), on)).actions) == ["d"]


@pytest.mark.parametrize(("values", "where"), [((0.0, 1.0), "x == 1"), (("Hand", "Regelung"), "x in ['Regelung']")])
def test_a_mode_tag_is_known_by_the_rests_that_it_marks(tmp_path, values, where):
    columns = *loop(manual=IN_MANUAL), np.where(IN_MANUAL, *values)
    assert drafted(tmp_path, ("pv", "sp", "op", "x"), columns).logs.where == where


@pytest.mark.parametrize("spoil", [np.round, lambda op: np.append(op[1:], op[-1])], ids=["rounded", "a row early"])
def test_the_settings_outlast_a_badly_logged_output(tmp_path, spoil):
    pv, sp, op = loop()
    audit = audited(tmp_path, (pv, sp, spoil(op)))
    logged = audit.loops[0].logged
    assert (logged.gain, logged.integral_time) == pytest.approx((1.5, 20 * PERIOD), rel=0.1)
    assert not audit.health[0].fault


def test_a_compressed_log_keeps_its_integral_and_is_called_rough(tmp_path):
    columns = loop()
    for own in columns:
        for row in range(1, ROWS):
            own[row] = own[row if abs(own[row] - own[row - 1]) > 0.3 else row - 1]
    audit = audited(tmp_path, columns)
    assert audit.loops[0].logged.integral_time == pytest.approx(20 * PERIOD, rel=0.4)
    assert "rough_law" in kinds(audit) and not audit.health[0].fault


@pytest.mark.parametrize(
    ("settings", "fault", "advice"),
    [
        ({"p": 0.15, "i": 9, "lag": 5, "dead_time": 20}, None, ""),
        ({"wanted": STILL, "load": 3 * STEPS}, None, ""),
        ({"p": 2, "i": 400}, "sluggish", "Shorten the integral time"),
        ({"p": 0.8, "i": 3.5}, "oscillation", "lengthen the integral time"),
        ({"load": 6 * np.sin(np.arange(ROWS) / 12)}, "oscillation", "from outside"),
        ({"wanted": STILL, "load": 6 * np.sin(np.arange(ROWS) / 4)}, "oscillation", "from outside"),
        ({"top": 51}, "saturated", "sizing"),
        ({"play": 3}, "sticking_valve", "valve"),
    ],
)
def test_the_advice_goes_the_right_way(tmp_path, settings, fault, advice):
    (health,) = audited(tmp_path, loop(**settings)).health
    assert health.fault == fault and advice in health.advice
    assert health.sticking == (pytest.approx(3, rel=0.2) if "play" in settings else None)


def test_a_slow_log_is_known_with_no_steps_and_its_manual_rows_with_no_law(tmp_path):
    columns = loop(0.3, 2, STILL, lag=1.5, dead_time=1, load=3 * STEPS, manual=np.arange(ROWS) >= 2100)
    audit = audited(tmp_path, columns[:, ::10])
    assert not audit.loops and audit.health[0].fault == "logged_too_slowly"
    assert audit.health[0].manual == pytest.approx(1 / 8, abs=0.02)


def test_steps_of_an_unlogged_set_point_give_no_false_law(tmp_path):
    audit = audited(tmp_path, loop()[::2], ("pv", "op"))
    assert not audit.loops and "no_set_point" in kinds(audit)


def test_a_split_range_is_not_saturated_while_either_valve_works(tmp_path):
    pv, sp, op = loop(wanted=3 * STEPS)
    audit = audited(tmp_path, (pv, sp, *np.clip([2 * op - 100, 100 - 2 * op], 0, 100)), "abcd")
    assert "split_range" in kinds(audit) and [health.fault for health in audit.health] == [None, None]
