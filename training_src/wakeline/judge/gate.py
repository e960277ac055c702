"""Holds the one gate that anything passes before it is called better, exported, or printed as something to type.

`no_basis` asks whether the log and its model can vouch for anything. This asks whether one controller has the room to
be wrong in: a margin of stability, a gain that outlasts the doubt about the dead time, and no harm to a master.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wakeline.control.description import not_sampled
from wakeline.control.laws import Law, PidLaw
from wakeline.judge.causes import Cause
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.judge.margins import set_point_response, worst_peak
from wakeline.plant.replay import Driver
from wakeline.plant.rollouts import Simulation, Trace
from wakeline.policies.law_driver import LawDriver
from wakeline_core.errors import quoted

# Of the sensitivity. The first leaves a gain margin of 1.4 at least. The search aims lower, since the models differ.
MOST_PEAK, AIMED_PEAK = 3.5, 2.3
GAIN_MARGIN = 1.25  # A network has no Nyquist curve, so it is replayed on a plant with this much more gain.
# Times what a master has in its loop today. Its own margin is unknown, and any sane tuning stands this much more gain.
MOST_FOR_A_MASTER = 1.25
CAUSES = ("little_margin", "hidden_dead_time", "upsets_its_master")


def gate(evidence: Evidence, driver: Driver, assessment: Assessment, gain: float, laws: Sequence[Law]) -> Cause | None:
    """Says why a controller that gains this much in the model may not be used. `laws` are those that it is, if any."""
    dataset = evidence.log.dataset
    logged = {law.action: law for law in dataset.control.laws if isinstance(law, PidLaw)}
    if not logged or (dataset.memory is None and not laws):  # Such a job has asked for no feedback loop.
        return None
    for law in laws:
        if (
            isinstance(law, PidLaw)
            and law.action in logged
            and (cause := law_without_room(evidence, logged[law.action], law))
        ):
            return cause
    if not laws and (slaves := [law for law in logged.values() if law.has_a_master and not law.integral]):
        return _upsets_its_master(evidence, slaves[0], "a network's gain from the set point is not known")
    if gain <= 0:
        return None
    # A policy holds its action for a row, and so is up to half a row later than a controller that acts between them.
    held = 0.0 if isinstance(driver, LawDriver) else 0.5
    simulation, doubt = (
        evidence.simulation,
        max(max(law.timing_doubt, held * law.acts_between_rows) for law in logged.values()),
    )
    if doubt and gain + _change(simulation, _Late(driver, doubt, len(dataset.state_names)), assessment.trace) <= 0:
        return _hidden_dead_time(evidence, "its gain is gone")
    if not laws and not dataset.action_values and simulation.replay.gain_factor is None:
        stronger = replace(simulation.replay, gain_factor=torch.full((simulation.replay.members, 1, 1, 1), GAIN_MARGIN))
        if 2 * gain + _change(replace(simulation, replay=stronger), driver, assessment.trace) <= 0:
            return Cause(
                "little_margin",
                f"The policy has too little margin: on a plant with {GAIN_MARGIN - 1:.0%} more gain, it would lose "
                "more than it gains here.",
                "Keep it off the plant. Give the output's moves a higher price, and tune again.",
            )
    return None


def law_without_room(evidence: Evidence, logged: PidLaw, law: PidLaw) -> Cause | None:
    """Checks a PID's margin in the verdict's model, and what it does to a master."""
    plant, name = evidence.plants[law.action], quoted(evidence.log.dataset.action_names[law.action])
    if (peak := worst_peak(replace(law, timing_doubt=0), plant)) > MOST_PEAK:
        found = (
            "are unstable"
            if peak == np.inf
            else f"have a peak sensitivity of {peak:.2g}, and {MOST_PEAK:g} is the most"
        )
        return Cause(
            "little_margin",
            f"In the model of the plant, these settings for {name} {found}.",
            "Do not type them in. Try a lower gain, or a longer integral time.",
        )
    if worst_peak(replace(law, timing_doubt=logged.timing_doubt), plant) > MOST_PEAK:
        return _hidden_dead_time(evidence, f"the peak sensitivity of {name} is over {MOST_PEAK:g}")
    if logged.has_a_master and (factor := factor_for_a_master(logged, law, plant)) > MOST_FOR_A_MASTER:
        return _upsets_its_master(evidence, logged, f"these settings put {factor:.2g} times the gain into that loop")
    return None


def factor_for_a_master(logged: PidLaw, law: PidLaw, plant: np.ndarray) -> float:
    """Returns the factor by which a slave's largest answer to its set point rises. To be quicker is no harm."""
    before, after = (np.abs(set_point_response(own, plant)).max() for own in (logged, law))
    return float(after / (before + 1e-30))


def _upsets_its_master(evidence: Evidence, slave: PidLaw, how: str) -> Cause:
    assert slave.set_point is not None
    return Cause(
        "upsets_its_master",
        f"{quoted(evidence.log.dataset.state_names[slave.set_point])} seems to be another controller's output. This "
        f"loop is then a part of that one, and {how}.",
        "Retune this loop only together with its master: put the master in manual, tune this loop on steps of its set "
        "point, and then tune the master anew.",
    )


def _hidden_dead_time(evidence: Evidence, how: str) -> Cause:
    dataset = evidence.log.dataset
    reason = "The controller seems to act between the rows, and a policy that acts once a row may be half a row later."
    next_step = "Log faster, at best at the controller's own scan. If a row is one scan, state scan_time in the job."
    for recording in dataset.control.recordings:
        reason, next_step = not_sampled(recording, dataset)
    return Cause("hidden_dead_time", f"{reason} With that much more dead time, {how}.", next_step)


@torch.no_grad()
def _change(simulation: Simulation, driver: Driver, trace: Trace) -> float:
    """Returns how much more an episode earns in this simulation than in the `trace`, in the median member."""
    earned = [(own.reward * own.running).sum((0, 2)) for own in (simulation.trace(driver), trace)]
    return float((earned[0] - earned[1]).nan_to_num(-torch.inf).median()) * simulation.scenarios.per_episode


@dataclass(frozen=True)
class _Late:
    """Shows a driver its states some rows late. A part of a row lies on the line between two."""

    driver: Driver
    rows: float
    states: int

    @property
    def memory_width(self) -> int:
        return self.driver.memory_width + 1 + int(np.ceil(self.rows)) * self.states

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        own, started, kept = memory.tensor_split([self.driver.memory_width, self.driver.memory_width + 1], dim=-1)
        line = [state, *(torch.where(started > 0, old, state) for old in kept.split(self.states, dim=-1))]
        action, own = self.driver.step(torch.lerp(line[-2], line[-1], self.rows - len(line) + 2), last_action, own)
        return action, torch.cat([own, torch.ones_like(started), *line[:-1]], dim=-1)
