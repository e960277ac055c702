"""`wakeline demo`: log a poor controller, tune on the log alone, then try the policy on the true plant."""

import csv
import io
from pathlib import Path

from wakeline.simulators import goal_cartpole
from wakeline_core.files import require_writable_folder, write_atomically
from wakeline_core.policy import Policy

LOGGED_EPISODES = 300
TEST_EPISODES = 50

JOB = """\
[logs]
path = "logs.csv"
states = ["cart_position", "cart_velocity", "pole_angle", "pole_angular_velocity", "goal_position"]
external = ["goal_position"]
reward = "reward"
episode = "episode_id"
time = "time_step"
terminal = "done"

[actions]
external_force = { min = -10, max = 10 }

[tune]
minutes = 1.5
"""


def write_demo_job(folder: Path, episodes: int = LOGGED_EPISODES, seed: int = 0) -> Path:
    require_writable_folder(folder)
    rows = list(goal_cartpole.drive(goal_cartpole.half_random_controller(seed), episodes, seed))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(folder / "logs.csv", text.getvalue().encode())
    write_atomically(folder / "job.toml", JOB.encode())
    return folder / "job.toml"


def true_return(policy: Policy) -> float:
    """The mean over episodes that are not in the log."""
    rows = goal_cartpole.drive(lambda state: policy.act(state[None])[0], TEST_EPISODES, seed=1_000_000)
    return sum(row["reward"] for row in rows) / TEST_EPISODES
