"""Retraining reads the first export together with what the endpoint recorded."""

import numpy as np
import pytest

from support import TANK_JOB, read, tank_job, tank_rows
from wakeline import Policy
from wakeline_core.serving import Server


@pytest.mark.parametrize("path", ['"logs"', '["logs/export.csv", "logs/decisions", "logs/not-yet"]'])
def test_decisions_follow_the_export_with_the_actions_that_were_really_applied(tmp_path, trained, path):
    job, served, lines, before = tank_job(tmp_path), tank_rows(2, seed=5), [], None
    job.write_text(TANK_JOB.replace('"logs.csv"', path))
    (tmp_path / "logs/decisions").mkdir(parents=True)
    (tmp_path / "logs.csv").rename(tmp_path / "logs/export.csv")
    server = Server(Policy(trained / "out"), 1)
    for row in served:
        told = {"last_action": [[before["pump"]]], "reward": before["reward"]} if row["step"] else {}
        request = {"inputs": [[row["level"], row["target"]]], "episode_id": row["run"], "time_step": row["step"]}
        lines.append(server.answer(request | told)[1])
        before = row
    for number, part in enumerate((lines[:25], lines[25:])):  # Firehose cuts where it likes.
        (tmp_path / f"logs/decisions/{number}").write_text("".join(part))

    dataset, expected = read(job), [row for row in tank_rows() + served if row["step"] < 19]
    data = dataset.transitions
    assert len(dataset.returns) == 42 and dataset.order.tolist() == list(range(42))
    found = np.column_stack([data.state[:, 0], data.action, data.reward])
    assert found == pytest.approx(np.array([[row["level"], row["pump"], row["reward"]] for row in expected]))
