"""Holds the model as the search and the judge use it: policies rolled out through scenarios, from start to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.iteration import overwrite
from wakeline.compute.layout import by_columns
from wakeline.compute.scan import scan
from wakeline.plant.constraints import Constraints, with_bad_days
from wakeline.plant.envelope import OperatingEnvelope
from wakeline.plant.replay import Driver, Replay, RolloutState
from wakeline.plant.scenarios import RestartRows, Scenarios
from wakeline_core.result import Backtest

LOST_SHARE = (
    0.25  # Of what a policy earns while it is distrusted. A rating expects this loss; a verdict allows for all.
)
LOOK_EVERY = 50  # Steps between two looks at whether every lane has ended.


class Trace(NamedTuple):
    """Holds the steps of one policy. Each is [steps, members, scenarios, ...]."""

    reward: Tensor
    running: Tensor  # The chance that the step is taken at all.
    state: Tensor  # Standardised, after the step.
    action: Tensor  # In the log's units.
    passes: Tensor  # For each limit: 1 where the step ends beyond it.
    distrust: Tensor  # From 0 to 1: how far the policy has strayed from the logging policies, where the model says.


@dataclass(frozen=True)
class Simulation:
    replay: Replay
    scenarios: Scenarios
    restarts: RestartRows
    envelope: OperatingEnvelope
    logged_return: float  # In these scenarios, for an episode. It pays for no limit.
    constraints: Constraints | None = None
    bad_days: float = 0.0
    backtest: Backtest | None = None  # Until it has passed one, a model may not rank, refine or give a figure.
    stand_ins: Tensor | None = None  # For each member: itself, or another if the backtest has refuted it.
    overestimate: float = 0.0  # Of an episode's return: what the model gives the logging policies beyond their due.

    @property
    def is_trusted(self) -> bool:
        return bool(self.backtest and self.backtest.passed)

    def excess(self, lanes: RolloutState) -> Tensor:
        assert self.constraints
        return self.constraints.excess(lanes.seen[..., : self.replay.states], lanes.action)

    def rating(self, total: Tensor, *passes: Tensor) -> Tensor:
        """Returns an episode's rating from sums over the steps: [..., scenarios] of reward, and [..., scenarios,
        limits] of passes and depth.
        """
        lengths = self.scenarios.counts.sum(0)
        total = (total * with_bad_days(total, lengths, self.bad_days) if self.bad_days else total).sum(-1)
        if self.constraints:
            steps = lengths.sum()
            total = total - steps * self.constraints.cost(*(part.sum(-2) / steps for part in passes))
        return total * self.scenarios.per_episode

    def shortened(self, most_steps: int) -> Self:
        """Returns the simulation with fewer scenarios, for a quicker rating on about the same scale."""
        scenarios = self.scenarios
        every = max(1, min(round(scenarios.counts.sum().item() / most_steps), scenarios.rows.shape[1] // 4))
        kept = (
            table[:, ::every].contiguous()
            for table in (scenarios.rows, scenarios.counts, scenarios.own, scenarios.watched)
        )
        share = (scenarios.counts[:, ::every].sum() / scenarios.counts.sum()).item()
        return replace(self, scenarios=Scenarios(*kept, scenarios.per_episode / share))  # type: ignore[call-arg, arg-type]

    def with_gain_factors(self, gains: Sequence[float]) -> Self:
        """Returns the simulation with one member for each of these factors on the plant's gain, unless its own are
        wider.
        """
        gain_factor = self.replay.table.new_tensor(gains).view(-1, 1, 1, 1)
        replay = self.replay.first(len(gains))
        wider = replay.gain_factor is not None and replay.gain_factor.max() > gain_factor.max()
        return replace(self, replay=replay if wider else replace(replay, gain_factor=gain_factor), stand_ins=None)

    def returns(self, driver: Driver, policies: int) -> Callable[[], Tensor]:
        """Gives [members, policies]: the return of an episode, less the penalties of the envelope and the limits.

        The step is captured, so the driver's settings must change in place.
        """
        sums = self._sums(driver, policies, [], penalised=True)
        return lambda: self.rating(*sums())

    def earnings(self, driver: Driver, generators: Sequence[torch.Generator]) -> Tensor:
        """Returns [members, scenarios]: what one policy earns, where a step beyond the trusted states earns the least.

        The driver is torch alone, and draws from these generators.
        """
        return self._sums(driver, 1, generators, penalised=False)()[0][:, 0]

    def penalty(self, after: RolloutState, reward: Tensor) -> Tensor:
        """Returns the cost, in reward units, for a step that ends beyond the logged states, or that follows a departure
        from the logged actions.
        """
        penalty, distrust = self.envelope.penalty(after.state), self.replay.distrust(after)
        return penalty if distrust is None else penalty + LOST_SHARE * distrust * (reward - self.envelope.floor).relu()

    def _forfeited(self, after: RolloutState, reward: Tensor) -> Tensor:
        distrust = self.envelope.distrust(torch.cat([after.state, after.last_action], dim=-1))
        return distrust[..., : self.replay.states].amax(-1) * (reward - self.envelope.floor).relu()

    def _sums(
        self, driver: Driver, policies: int, generators: Sequence[torch.Generator], penalised: bool
    ) -> Callable[[], tuple[Tensor, Tensor, Tensor]]:
        """Gives what `rating` takes."""
        replay, scenarios = self.replay, self.scenarios
        with torch.no_grad():
            lanes = RolloutState(*map(by_columns, self._start(driver, policies)))
        now, running = scenarios.rows.new_zeros(1), lanes.state.new_ones(lanes.state.shape[:-1])
        total = torch.zeros_like(running, dtype=torch.float64)
        passed, depth = running.new_zeros(2, *running.shape, len(self.constraints.limits) if self.constraints else 0)

        def step() -> None:
            rows, counts, own = (
                table.index_select(0, now)[0] for table in (scenarios.rows, scenarios.counts, scenarios.own)
            )
            after, reward, goes_on = replay.advance(driver, lanes, rows, own)
            lost = self.penalty(after, reward) if penalised else self._forfeited(after, reward)
            total.addcmul_(running * counts, reward - lost)
            if self.constraints:
                excess, taken = self.excess(after), (running * counts)[..., None]
                passed.addcmul_(taken, (excess > 0).float())
                depth.addcmul_(taken, excess.relu())
            overwrite(lanes, after)
            if goes_on is not None:
                running.mul_(goes_on)
            now.add_(1)

        take_step = Captured(step, running.device, generators, running.numel())

        @torch.no_grad()
        def replayed() -> tuple[Tensor, Tensor, Tensor]:
            overwrite(lanes, self._start(driver, policies))
            for counter, value in ((now, 0), (running, 1), (total, 0), (passed, 0), (depth, 0)):
                counter.fill_(value)
            for done in range(len(scenarios.rows)):
                if replay.model.can_end and done % LOOK_EVERY == 0 and not running.any():
                    break
                take_step()
            return total, passed, depth

        return replayed

    def rater(self, driver: Driver, policies: int) -> Callable[[], tuple[Tensor, Tensor]]:
        """Gives what each policy is ranked by, its mean return less the members' spread; and then that spread."""
        returns = self.returns(driver, policies)

        def rate() -> tuple[Tensor, Tensor]:
            by_member = returns()
            return by_member.mean(0) - by_member.std(0), by_member.std(0)

        return rate

    @torch.no_grad()
    def trace(self, driver: Driver) -> Trace:
        def step(carried: Sequence[Tensor], now: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
            (running, *parts), (rows, counts, own) = carried, now
            action = (before := RolloutState(*parts)).action
            lanes, reward, goes_on = self.replay.advance(driver, before, rows, own)
            passes = (self.excess(lanes) > 0).float() if self.constraints else action[..., :0]
            distrust = self.replay.distrust(lanes)
            distrust = torch.zeros_like(reward) if distrust is None else distrust
            outputs = reward, running * counts, lanes.state, action, passes, distrust
            return (running if goes_on is None else running * goes_on, *lanes), outputs

        lanes, scenarios = self._start(driver, 1), self.scenarios
        first = lanes.state.new_ones(lanes.state.shape[:-1]), *lanes
        members = slice(None) if self.stand_ins is None else self.stand_ins
        parts = scan(step, first, (scenarios.rows, scenarios.counts, scenarios.own))[1]
        return Trace(*(part[:, members, 0] for part in parts))

    def _start(self, driver: Driver, policies: int) -> RolloutState:
        memory = self.replay.watch(driver, self.scenarios.watched, policies)
        return self.replay.start(driver, self.scenarios.rows[0], memory)
