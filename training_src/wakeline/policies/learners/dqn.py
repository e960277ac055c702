"""Implements DQN (Mnih et al. 2015), which is discrete CQL once the online rounds have taken its penalty away."""

from wakeline.policies.learners.cql import DiscreteCQL


class DQN(DiscreteCQL):
    """DQN learns any logs as CQL does, and then learns in the simulator."""

    gives_q_values = True
