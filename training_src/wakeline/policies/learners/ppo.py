"""Holds PPO's part in offline training. `online/ppo.py` has its rounds."""

from wakeline.policies.learners.bc import Cloning


class PPO(Cloning):
    """PPO clones any logs, and then holds the actor that RLlib trains in the simulator."""

    is_stochastic = True
