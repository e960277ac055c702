"""Holds a dataset in the learners' units, split into what may be learned from and what is kept for the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from wakeline.audit.summary import Audit, audit_logs
from wakeline.compute.scaling import IGNORED, Scaling, spread
from wakeline.compute.transition_table import HistoryTable, TransitionTable
from wakeline.control.analysed_log import AnalysedLog
from wakeline.logs.episodes.history import Stacked, among
from wakeline.logs.fingerprints import NO_FINGERPRINTS, fingerprinted_rows, fingerprints_of
from wakeline.logs.splitting import Split, Stretches, sampled, segments, set_aside
from wakeline.plant.history_features import as_networks_see
from wakeline.plant.last_change import last_plant_change
from wakeline.plant.log_sample import LogSample
from wakeline.plant.predictor import as_tensor
from wakeline.plant.screening import relevant_states
from wakeline.plant.sensor_checks import SensorChecks
from wakeline.plant.sensor_limits import sensor_checks
from wakeline_core.result import Finding

PASSING_PRICE = 5  # In deviations of the reward.
WIDEST_UNSAMPLED = 100  # States, with their history. Of a wider log, a search has time for fewer rows.


@dataclass(frozen=True)
class ScaledLog:
    dataset: AnalysedLog
    scaling: Scaling
    transitions: TransitionTable  # Every transition, in order, with the log's own rewards.
    segment: np.ndarray
    held_out: np.ndarray  # No part in training or in the pick.
    audit: Audit  # Of the whole log, where `dataset` may be a sample.
    earlier_fingerprints: np.ndarray  # Of what the policies that are started from, or judged, were trained on.
    unseen_segments: int  # Held out, and without such a fingerprint.
    was_trained_on: bool  # Some segment has one.
    split: Split | None  # None where nothing is held out.
    screened: bool
    relevant: np.ndarray  # For each present state: whether it matters. An ensemble sees no other,
    shows_every_state: bool  # and nor do the learners, but for a user's encoder, which may know their structure.

    @classmethod
    def of(
        cls,
        dataset: AnalysedLog,
        discount: float,
        most_transitions: float = math.inf,
        earlier_fingerprints: np.ndarray = NO_FINGERPRINTS,
        hold_out: bool = True,
        split: Split | None = None,
        shows_every_state: bool = False,
    ) -> Self:
        audit = audit_logs(dataset)
        if dataset.is_in_order and (since := last_plant_change(dataset)) is not None:
            message = (
                f"The plant changed at about {dataset.where(since[0])}: from there it answers the controller with "
                f"another gain or dead time. Only the {len(since):,} steps since then are used. If these are different "
                "units or grades, name that in [logs] categories, or give each a job of its own."
            )
            audit.findings = [*audit.findings, Finding(severity="warning", message=message, kind="plant_changed")]
            dataset = dataset.part(Stretches.of(dataset.transitions.episode, since))
        if dataset.history:
            most_transitions *= min(1, WIDEST_UNSAMPLED / len(dataset.state_names))
        if len(dataset.transitions) > most_transitions:
            dataset = dataset.part(sampled(dataset.transitions.episode, int(most_transitions), dataset.control.today))
            message = (
                f"To keep to [tune] minutes, a random {len(dataset.transitions):,} of the {audit.usable_transitions:,} "
                "transitions are used, in whole episodes or long stretches. More minutes use more."
            )
            audit.findings = [*audit.findings, Finding(severity="info", message=message, kind="sampled")]
        if hold_out and not split:
            # Without a clock that runs through them, the order of episodes says nothing, and must change nothing.
            in_order = dataset.is_dated or len(dataset.returns) == 1 or (dataset.is_timed and dataset.control.is_a_loop)
            split = "blocks" if in_order else "by_return"
        return cls._prepared(dataset, audit, discount, earlier_fingerprints, split, hold_out, shows_every_state)

    def as_trained(self, discount: float, split: Split, screened: bool) -> Self:
        """Returns the log as an earlier run had it: what that has trained on must not now be held out."""
        own = split if self.split else None
        if (discount, own, screened and bool(own)) == (self.scaling.discount, self.split, self.screened):
            return self
        return self._prepared(
            self.dataset,
            self.audit,
            discount,
            self.earlier_fingerprints,
            own,
            screened and bool(own),
            self.shows_every_state,
        )

    @classmethod
    def _prepared(
        cls,
        dataset: AnalysedLog,
        audit: Audit,
        discount: float,
        earlier_fingerprints: np.ndarray,
        split: Split | None,
        screened: bool,
        shows_every_state: bool,
    ) -> Self:
        data = dataset.transitions
        segment = segments(data.episode)
        trained_on = fingerprinted_rows(data, segment, earlier_fingerprints)
        together = segment if dataset.teams is None or np.ptp(dataset.teams) < 2 else dataset.teams[data.episode]
        held_out = set_aside(dataset, together, split, trained_on) if split else np.zeros(len(data), bool)
        relevant = relevant_states(dataset, held_out) if screened else np.ones(dataset.present_states, bool)
        seen, seen_next = as_networks_see(dataset)
        kept, limits = ~held_out, (dataset.action_min, dataset.action_max)
        choices = dataset.choices, dataset.mixed_choices
        scaling = Scaling.fit(among(seen, kept), data.reward[kept], data.terminal[kept], *limits, discount, *choices)
        # Each remembered step holds the states and then the actions. A history's present has no action.
        step = np.append(relevant, np.ones(len(dataset.action_names), bool))
        shown = (
            np.resize(step, seen.shape[1])
            if not dataset.history
            else np.append(relevant, np.tile(step, dataset.history))
        )
        scale = np.where(shown | shows_every_state, scaling.state_scale, IGNORED)
        scaling = replace(scaling, state_scale=scale, forbidding=dataset.forbidding(seen.shape[1]))
        return cls(
            dataset,
            scaling,
            _table(dataset, seen, seen_next, scaling, segment),
            segment,
            held_out,
            audit,
            earlier_fingerprints,
            len(np.unique(segment[held_out & ~trained_on])),
            bool(trained_on.any()),
            split,
            screened,
            relevant,
            shows_every_state,
        )

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Returns the fingerprints of all that a policy trained here has learned from, its forebears included."""
        return np.union1d(
            self.earlier_fingerprints, fingerprints_of(self.dataset.transitions, self.segment, ~self.held_out)
        )

    @cached_property
    def log_sample(self) -> LogSample:
        return LogSample.of(self.dataset, self.held_out)

    @cached_property
    def sensor_checks(self) -> SensorChecks:
        return sensor_checks(self.log_sample)

    @property
    def rank(self) -> np.ndarray:
        """Returns for each row the share of the training rows whose segments earned more."""
        returns, rows = (np.bincount(self.segment, own) for own in (self.dataset.transitions.reward, ~self.held_out))
        best_first = np.argsort(-returns, kind="stable")
        ahead = np.empty(len(returns))
        ahead[best_first] = np.cumsum(rows[best_first]) - rows[best_first]
        return (ahead / max(1, rows.sum()))[self.segment]

    def for_learners(self, rows: np.ndarray) -> TransitionTable:
        """Returns these rows with standardised rewards, less a price for each step that ends beyond a limit."""
        data, transitions = self.dataset.transitions, self.transitions.take(rows)
        reward = self.scaling.rewards(data.reward[rows], data.terminal[rows])
        for limit in self.dataset.limits:
            after = np.column_stack([data.next_state[rows, : self.dataset.present_states], data.action[rows]])
            with np.errstate(all="ignore"):
                reward -= PASSING_PRICE * (limit.excess(after) > 0)
        transitions.rewards.numpy()[:] = reward
        return transitions


def _table(
    dataset: AnalysedLog, seen: np.ndarray, seen_next: np.ndarray, scaling: Scaling, segment: np.ndarray
) -> TransitionTable:
    data, action = dataset.transitions, scaling.actions(dataset.transitions.action).astype(np.float32)
    next_action = np.where(np.append(np.diff(segment) == 0, False)[:, None], np.roll(action, -1, axis=0), np.nan)

    def table(standardised: Callable[[np.ndarray], np.ndarray], columns: slice) -> TransitionTable:
        state, after = (standardised(own[:, columns]).astype(np.float32) for own in (seen, seen_next))
        after = np.where(data.terminal[:, None], state, after)
        return TransitionTable.from_arrays(state, action, data.reward, after, data.terminal, next_action)

    if not isinstance(seen, Stacked):
        return table(scaling.states, slice(None))
    (steps, places), present = seen.steps(), slice(dataset.present_states)
    mean, scale = steps.mean(axis=0), spread(steps)
    means, scales = (np.append(own[present], np.tile(own, dataset.history)) for own in (mean, scale))
    own = table(lambda states: (states - mean[present]) / scale[present], present)
    steps, gain, shift = map(as_tensor, ((steps - mean) / scale, scales / scaling.state_scale, scaling.states(means)))
    lags = -torch.arange(dataset.history + 1)
    return HistoryTable(own.table, seen.shape[1], own.actions, steps, torch.from_numpy(places), lags, gain, shift)
