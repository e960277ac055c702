"""Improves a network in the picking model: a learner's actor, or a trim beside the best law.

Many short replays run side by side. Each goes on from where it stood, so that the network is taught where it goes
itself, and now and then starts again from a logged row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from wakeline.compute.capture import Captured
from wakeline.compute.delay_line import in_differences
from wakeline.compute.iteration import iterated, overwrite
from wakeline.compute.layout import by_columns
from wakeline.compute.networks import Layers
from wakeline.compute.optimiser import FlatAdam
from wakeline.plant.behaviour import FARTHEST
from wakeline.plant.constraints import LEAST_SHARE, with_bad_days
from wakeline.plant.ensemble import Ensemble
from wakeline.plant.replay import Driver, RolloutState
from wakeline.plant.rollouts import Simulation
from wakeline.policies.actor import Actor
from wakeline.policies.controller import Controller, Trim

LANES = 32  # For each member of the model.
MIXED_LANES = 8  # Of those, where choices are tried beside a gradient.
RESTARTED_SHARE = 0.4  # At each update, so that a rollout lasts two or three horizons.
MOST_BRANCHES = 8  # Discrete choices that are tried from one state.
# The scores are read sharply, as the export takes the highest; a little entropy keeps them from freezing early.
SHARPNESS, SOFTNESS = 3.0, 0.02
LIMIT_WIDTH, PRICE_RATE = 0.05, 0.05  # The first in spreads of the limited value: so near, its price sets in.

# In spans of the logged rewards: for a step that an ensemble predicts no better than a linear model, and at first for
# an action one deviation from the logged ones.
UNCERTAINTY_PRICE, DEPARTURE_PRICE = 0.1, 0.2
AIMED_DEPARTURE, DEPARTURE_RATE = 0.12, 0.1  # A mean that leaves the peaks within what the verdict trusts.

Build = Callable[[Layers], Controller]


@dataclass(frozen=True)
class HeldActionPolicy:
    """Wraps a controller whose discrete actions stay as they are, in the lanes that say so."""

    controller: Controller
    lanes: Tensor  # [lanes, actions]

    @property
    def memory_width(self) -> int:
        return self.controller.memory_width

    def step(self, state: Tensor, last_action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        action, memory = self.controller.step(state, last_action, memory)
        return torch.where(self.lanes, last_action, action), memory


class RolloutOptimizer:
    """Holds the replays, and the step that learns from them."""

    def __init__(self, simulation: Simulation, build: Build, layers: Layers, horizon: int, seed: int) -> None:
        self.simulation, self.horizon, device = simulation, horizon, simulation.replay.table.device
        self.optimiser, self.generator = FlatAdam(layers, device), torch.Generator(device).manual_seed(seed)
        self.learning = build(self.optimiser.parameters)
        self.settled = build([layer.detach() for layer in self.optimiser.parameters])
        self.replay = simulation.replay.shuffle_residuals(simulation.restarts.rows)  # So that a few lanes see many.
        with torch.no_grad():
            self.rows = self._drawn()
            self.lanes = RolloutState(*map(by_columns, self._fresh(self.rows)))
        self.running = torch.ones(self.lanes.state.shape[:-1], device=device)
        # For each limit: the log of its price, which rises while too many steps pass it; and the share that may.
        self.aims = 0.7 * simulation.constraints.aims if simulation.constraints else torch.zeros(0, device=device)
        self.log_prices = torch.zeros_like(self.aims)
        # In an ensemble: the log of the price of a departure from the logged actions, which rises while they are large.
        self.log_departure_price = torch.zeros((), device=device)

    def _drawn(self) -> Tensor:
        rows = self.simulation.restarts.starts
        return rows.index_select(0, torch.randint(len(rows), (LANES,), generator=self.generator, device=rows.device))

    def _fresh(self, rows: Tensor) -> RolloutState:
        """A policy with a memory has just watched the row before."""
        replay, memory = self.replay, self.replay.table.new_zeros(1, 1, LANES, self.settled.memory_width)
        if self.settled.memory_width:
            memory = replay.ask(self.settled, replay.before.index_select(0, rows), memory)[1]
        return replay.start(self.settled, rows, memory)

    @torch.no_grad()
    def restart_some(self) -> tuple[RolloutState, Tensor]:
        chance = torch.rand(LANES, generator=self.generator, device=self.rows.device)
        again = (chance < RESTARTED_SHARE) | (self.running.amin((0, 1)) < 0.5)
        rows = torch.where(again, self._drawn(), self.rows)
        fresh = self._fresh(rows)
        return RolloutState(
            *(torch.where(again[:, None], new, old) for new, old in zip(fresh, self.lanes, strict=True))
        ), rows

    def earn(
        self, driver: Driver, lanes: RolloutState, rows: Tensor, running: Tensor, steps: int, repriced: bool = False
    ) -> tuple[Tensor, RolloutState, Tensor, Tensor]:
        """Returns what each lane earns in so many steps, less penalties, and where it then stands."""
        restarts, constraints = self.simulation.restarts, self.simulation.constraints
        prices = self.log_prices.exp() * (constraints.price if constraints else 0)

        def step(carried: Sequence[Tensor]) -> Sequence[Tensor]:
            total, passed, departed, rows, running, *parts = carried
            lanes, reward, goes_on = self.replay.advance(driver, RolloutState(*parts), rows, own=0.0)
            if constraints:
                excess = self.simulation.excess(lanes)
                reward = reward - (F.softplus(excess / LIMIT_WIDTH) * prices).sum(-1)
                passed = passed + (excess > 0).float().mean((0, 1, 2)) / steps
            if isinstance(self.replay, Ensemble):
                departure = self.replay.step_departure(lanes)
                departed = departed + (running * departure).detach().mean() / steps
                reward = reward - self._doubt(departure, self.replay.step_uncertainty(lanes))
            total = total + running * (reward - self.simulation.envelope.penalty(lanes.state))
            running = (running if goes_on is None else running * goes_on) * restarts.goes_on.index_select(0, rows)
            return total, passed, departed, restarts.successor.index_select(0, rows), running, *lanes

        first = *map(torch.zeros_like, (running, self.aims, self.log_departure_price)), rows, running, *lanes
        total, passed, departed, rows, running, *parts = iterated(step, first, steps, self.optimiser.parameters)
        passed, departed = passed.detach(), departed.detach()
        if constraints and repriced:
            too_many = (passed - self.aims) / self.aims.clamp(min=LEAST_SHARE)
            self.log_prices.copy_((self.log_prices + PRICE_RATE * too_many.clamp(-1, 2)).clamp(-6, 2))
        if isinstance(self.replay, Ensemble) and repriced:
            too_far = (departed / AIMED_DEPARTURE - 1).clamp(-1, 2)
            self.log_departure_price.copy_((self.log_departure_price + DEPARTURE_RATE * too_far).clamp(-6, 3))
        return total, RolloutState(*parts), rows, running

    def _doubt(self, departure: Tensor, uncertainty: Tensor) -> Tensor:
        """Returns a step's penalty for the ensemble's uncertainty (Yu et al. 2020), and for its action's departure."""
        strayed = self.log_departure_price.exp() * (departure + departure.clamp(max=FARTHEST).square())
        return self.simulation.envelope.price * (UNCERTAINTY_PRICE * uncertainty + DEPARTURE_PRICE * strayed)

    def _weighed(self, values: Tensor, returns: Tensor) -> Tensor:
        weight = self.simulation.bad_days
        return values * with_bad_days(returns.detach(), torch.ones_like(returns), weight) if weight else values

    @torch.no_grad()
    def keep(self, lanes: RolloutState, rows: Tensor, running: Tensor) -> None:
        overwrite((*self.lanes, self.rows, self.running), (*lanes, rows, running))

    def step(self, reward_scale: float, anchor: Callable[[], Tensor | float] = lambda: 0.0) -> Captured[None]:
        """Returns a step that makes one update: of the continuous actions by their gradient, and of the discrete ones
        by trying them.
        """
        switching = self.settled.interface.switching
        climbs = not (switching and switching.discrete.all())

        def update() -> None:
            lanes, rows = self.restart_some()
            # The last of these says where the lanes then stand.
            parts = [self._choice_loss(lanes, rows, reward_scale, climbs)] if switching else []
            parts += [self._gradient_loss(lanes, rows, reward_scale)] if climbs else []
            self.optimiser.minimise(sum((part[0] for part in parts[1:]), parts[0][0] + anchor()))
            self.keep(*parts[-1][1:])

        return Captured(update, self.rows.device, [self.generator], self.running.numel())

    def _gradient_loss(
        self, lanes: RolloutState, rows: Tensor, reward_scale: float
    ) -> tuple[Tensor, RolloutState, Tensor, Tensor]:
        """The second half of a replay only shows what the first half's actions led to, or those near its end would
        seem to cost nothing later.
        """
        half = (self.horizon + 1) // 2
        if not self.settled.memory_width:
            lanes = lanes._replace(action=self.learning.step(lanes.seen, lanes.action, lanes.memory)[0])
        first, later, rows, running = self.earn(self.learning, lanes, rows, torch.ones_like(self.running), half)
        second, later, rows, running = self.earn(self.settled, later, rows, running, self.horizon - half, True)
        return -self._weighed(total := first + second, total).mean() / half / reward_scale, later, rows, running

    def _choice_loss(
        self, lanes: RolloutState, rows: Tensor, reward_scale: float, mixed: bool
    ) -> tuple[Tensor, RolloutState, Tensor, Tensor]:
        """Each choice is tried with the same luck, and the scores learn what it earned.

        Beside a continuous action, a switch may only pay once that has settled again. So each is also tried for good.
        """
        if mixed:
            lanes, rows = RolloutState(*(part[:, :, :MIXED_LANES] for part in lanes)), rows[:MIXED_LANES]
        network, switching = self.learning.trim or self.learning.actor, self.settled.interface.switching
        assert isinstance(network, Actor | Trim) and switching
        scores, branches = network.scores(self.features(lanes)), min(MOST_BRANCHES, len(switching.choices))
        with torch.no_grad():
            noise = torch.rand(scores.shape, generator=self.generator, device=scores.device)
            tried = (scores + (-(-noise.log()).log()) * (branches < scores.shape[-1])).topk(branches).indices
            ways = branches * (1 + mixed)
            forks = RolloutState(*(part.repeat_interleave(ways, dim=2) for part in lanes))
            action = switching.choices.index_select(0, tried.repeat_interleave(1 + mixed)).view(forks.action.shape)
            action = switching.held(switching.merged(action, forks.action), self.settled.holds(forks.memory))
            forks, running = forks._replace(action=action), torch.ones_like(forks.state[..., 0])
            for_good = torch.arange(len(rows) * ways, device=rows.device)[:, None] % 2 * switching.discrete > 0
            driver = HeldActionPolicy(self.settled, for_good) if mixed else self.settled
            total, end, last, running = self.earn(
                driver, forks, rows.repeat_interleave(ways), running, self.horizon, not mixed
            )
            earned = total.view(*tried.shape, -1).amax(-1) / reward_scale
            usual, earned = earned[..., 0], earned - earned.mean(-1, keepdim=True)
        chances = (SHARPNESS * scores.gather(-1, tried)).log_softmax(-1)
        loss = -self._weighed((chances.exp() * (earned - SOFTNESS * chances)).sum(-1), usual).mean()
        return loss, RolloutState(*(part[:, :, ::branches] for part in end)), last[::branches], running[..., ::branches]

    def features(self, lanes: RolloutState) -> Tensor:
        """Returns what the network was shown when it chose the lanes' actions."""
        interface = self.settled.interface
        if interface.rates is None:
            return lanes.seen
        return in_differences(self.settled.line(lanes.memory), interface.states + interface.actions)
