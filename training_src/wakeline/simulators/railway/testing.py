"""Holds the one test on unseen maps: the policy driving alone, beside the expert and two naive rules."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wakeline.judge.statistics import mean_interval
from wakeline.online.tasks.runner import EpisodeRunner, Moves
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Purpose, TestedPolicy, TestResult
from wakeline.simulators.railway import charts, trees
from wakeline.simulators.railway.dispatching import Dispatching
from wakeline.simulators.railway.network import DO_NOTHING, STOP, Journeys
from wakeline_core.result import Interval, Judgement, Yardstick

FEWEST_MAPS = 10  # For an interval.
YARDSTICK = Yardstick(against="the expert dispatcher", unit="percentage points of arrivals", level=0.95)
DRIVERS = {"": "The policy", "expert_": "The expert", "forward_": "Always forward", "random_": "Random"}


class _Driven(NamedTuple):
    maps: list[Journeys]
    moves: list[Moves]

    @property
    def arrivals(self) -> np.ndarray:
        return np.array([own.arrived.mean() for own in self.maps])


def tested(simulator: Simulator, policy: TestedPolicy, depth: int) -> TestResult:
    count = simulator.spec.test_episodes
    ours = _driven(simulator.play(policy.act, Purpose.TEST, count))
    rules = {
        rule: _driven(simulator.follow(rule, Purpose.TEST, count, record=rule == "expert"))
        for rule in ("expert", "forward", "random")
    }
    expert = rules["expert"]
    margins = {
        rule: mean_interval(100 * (ours.arrivals - theirs.arrivals), level=YARDSTICK.level)
        for rule, theirs in rules.items()
    }
    figures: dict[str, float | None] = {}
    for prefix, driven in zip(DRIVERS, [ours, *rules.values()], strict=True):
        figures[f"{prefix}arrivals"] = driven.arrivals.mean()
        figures[f"{prefix}score"] = float(np.mean([own.score for own in driven.maps]))
        figures[f"{prefix}deadlocks"] = float(np.mean([own.deadlocked for own in driven.maps]))
    for rule, margin in margins.items():
        figures |= {f"{rule}_margin_{end}": points / 100 for end, points in margin}
    share = figures["share_of_expert"] = ours.arrivals.sum() / expert.arrivals.sum() if expert.arrivals.any() else None
    figures |= _imitation(simulator, policy, expert.moves, depth)
    return TestResult(
        _judged(ours.arrivals, share, margins),
        ours.arrivals,
        figures,
        template="simulators/railway/report.html.jinja",
        draw=lambda: {"drivers": DRIVERS, "runs_chart": charts.runs(ours.maps, expert.maps)},
    )


def _driven(runners: Iterable[EpisodeRunner]) -> _Driven:
    driven = _Driven([], [])
    for runner in runners:
        assert isinstance(runner.env, Dispatching)
        driven.maps.extend(runner.env.journeys())
        driven.moves.extend(runner.record)
    return driven


def _imitation(simulator: Simulator, policy: TestedPolicy, moves: list[Moves], depth: int) -> dict[str, float | None]:
    """Measures how the policy imitates the expert, in the expert's own states. Most of its moves are forced, so the
    plain accuracy flatters.
    """
    states, taught = np.concatenate([own.state for own in moves]), np.concatenate([own.action for own in moves])
    chosen, loss = simulator.for_the_task(policy.act(states)), None
    if policy.chances:
        chances = policy.chances(states)[np.arange(len(states)), simulator.choices_for(taught)]
        loss = -np.log(chances.clip(1e-12)).mean()
    same, stops = (chosen == taught)[:, 0], taught[:, 0] == STOP
    shares = {
        "accuracy": same,
        "switch_accuracy": same[trees.at_a_switch(states, depth) & ~stops],
        "stop_accuracy": same[stops],
        "go_accuracy": ~np.isin(chosen[~stops], [DO_NOTHING, STOP]),
    }
    return {"imitation_loss": loss} | {name: own.mean() if len(own) else None for name, own in shares.items()}


def _judged(arrivals: np.ndarray, share: float | None, margins: dict[str, Interval]) -> Judgement:
    gain = margins["expert"]
    reason = (
        f"Driving alone on {len(arrivals):,} unseen maps, the policy brought in {arrivals.mean():.0%} of the trains"
    )
    reason += "." if share is None else f": {share:.0%} of the expert's arrivals."
    if len(arrivals) < FEWEST_MAPS:
        told = {"verdict": "cannot_tell", "cause": "too_few_episodes"}
        told["next_step"] = f"Raise [simulator] test_episodes to {FEWEST_MAPS} or more."
        return Judgement.model_validate(told | {"reason": reason, "gain": gain, "yardstick": YARDSTICK})
    for rule, name in (("forward", "always going forward"), ("random", "random actions")):
        reason += f" It {'beats' if margins[rule].low > 0 else 'is not shown to beat'} {name}."
    if gain.high < 0:
        told = {"verdict": "worse", "next_step": "Keep the expert wherever it can see the whole map."}
    elif gain.low > 0:
        told = {"verdict": "better", "next_step": "Test it on maps like those that it is meant for."}
    else:
        told = {"verdict": "cannot_tell", "cause": "too_few_episodes", "next_step": "Raise [simulator] test_episodes."}
    return Judgement.model_validate(told | {"reason": reason, "gain": gain, "yardstick": YARDSTICK})
