"""`wakeline demo`: log a poor controller, tune on the log alone, then try the policy on the true plant."""

from pathlib import Path

from wakeline.simulators import PLANTS
from wakeline_core.files import require_writable_folder
from wakeline_core.policy import Policy

PLANT = PLANTS["cart-pole"]
LOGGED_EPISODES = 300
MINUTES = 1.5


def write_demo_job(folder: Path) -> Path:
    require_writable_folder(folder)
    return PLANT.write_job(folder, PLANT.controller(skill=0, noise=0.5), LOGGED_EPISODES, seed=0)


def true_return(policy: Policy) -> float:
    """The mean over episodes that are not in the log."""
    return PLANT.policy_return(policy.act, episodes=200)
