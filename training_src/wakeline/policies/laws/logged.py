"""Holds the logged controller's laws, as near as a job's policy can come to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from wakeline.control.antiwindup import AntiWindup
from wakeline.control.laws import Law, OnOffLaw, PidLaw
from wakeline.control.pid_recovery import static_terms
from wakeline.plant.log_sample import LogSample
from wakeline.policies.interface import PolicyInterface
from wakeline.policies.laws.on_off import BatchedOnOff
from wakeline.policies.laws.pid import BatchedPid


def law_of(tunings: Sequence[Sequence[Law]], interface: PolicyInterface) -> BatchedPid | BatchedOnOff:
    return (BatchedPid if isinstance(tunings[0][0], PidLaw) else BatchedOnOff).of(tunings, interface)  # type: ignore[arg-type]


def runs_as_a_policy(laws: Sequence[Law]) -> bool:
    """Says whether the plant's own controller acts in every row and treats a limit as a policy does."""
    return not any(isinstance(law, PidLaw) and (law.at_a_limit != "stops" or law.scan > 1) for law in laws)


def typed_law_of(tunings: Sequence[Sequence[Law]], interface: PolicyInterface) -> BatchedPid | BatchedOnOff:
    """Returns the laws as these settings would run in the plant's own controller.

    A replay acts in every row, so a lag of half a scan stands in for a slower scan.
    """

    def at_its_scan(law: Law) -> Law:
        return (
            replace(law, measurement_filter=law.measurement_filter + (law.scan - 1) / 2)
            if isinstance(law, PidLaw)
            else law
        )

    law = law_of([[*map(at_its_scan, laws)] for laws in tunings], interface)
    if not isinstance(law, BatchedPid) or all(
        own.at_a_limit == "stops" for own in tunings[0] if isinstance(own, PidLaw)
    ):
        return law
    forms = [[[own.at_a_limit for own in laws if isinstance(own, PidLaw)]] for laws in tunings]
    return replace(law, antiwindup=AntiWindup(*map(torch.from_numpy, AntiWindup.of(forms))))


def copied_laws(log: LogSample) -> list[Law]:
    """Returns a law for each action, or none. Beside a PID, an action that has no law rests where it usually is."""
    dataset, found = log.dataset, {law.action: law for law in log.dataset.control.laws}
    actions = range(len(dataset.action_names))
    steps = np.inf if dataset.memory is not None else dataset.history
    if len(found) == len(actions) and all(isinstance(law, OnOffLaw) for law in found.values()):
        return [_on_off_within(found[action], steps) for action in actions]  # type: ignore[arg-type]
    loops = {action: law for action, law in found.items() if isinstance(law, PidLaw)}
    usual = np.median(log.data.action[log.today], axis=0)
    return [
        _pid_within(loops[action], steps, log)
        if action in loops
        else PidLaw(action=action, measurement=0, set_point=None, bias=usual[action])
        for action in actions
        if loops
    ]


def is_faithful(log: LogSample, laws: Sequence[Law]) -> bool:
    """Says whether they stand for the whole controller."""
    resting = [law.action for law in laws if isinstance(law, PidLaw) and not law.proportional]
    return bool(laws) and not np.ptp(log.data.action[log.today][:, resting], axis=0).any()


def _on_off_within(law: OnOffLaw, steps: float) -> OnOffLaw:
    middle = (law.upper + law.lower) / 2
    return law if steps else replace(law, upper=middle, lower=middle)


def _pid_within(law: PidLaw, steps: float, log: LogSample) -> PidLaw:
    """Returns the law for a policy that remembers so many `steps`. With none, the set point and the loads stand in for
    the integral.
    """
    if steps == np.inf:
        return law
    law = replace(law, measurement_filter=0.0, derivative_filter=0.0, at_a_limit="stops")
    law = replace(law, derivative=law.derivative * (steps >= 2))
    if steps or not law.integral:
        return law
    state, action = log.state[log.today], log.data.action[log.today, law.action]
    outside = np.append(np.flatnonzero(log.dataset.external[: state.shape[1]]), log.dataset.control.set_points)
    columns = [int(c) for c in np.union1d(outside, list(law.feed_forward)) if c != law.measurement]
    centred = state[:, columns] - state[:, columns].mean(axis=0)
    gains = np.linalg.lstsq(centred, action - static_terms(law, state), rcond=1e-6)[0]
    fed = {column: law.feed_forward.get(column, 0.0) + gain for column, gain in zip(columns, gains, strict=True)}
    weight = law.set_point_weight + fed.pop(law.set_point, 0.0) / law.proportional  # type: ignore[arg-type]
    law = replace(law, integral=0.0, feed_forward=fed, set_point_weight=weight)
    return replace(law, bias=float(np.mean(action - static_terms(law, state))))
