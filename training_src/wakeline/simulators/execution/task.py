"""Holds the market and its orders as a simulator."""

import gymnasium as gym
import numpy as np

from wakeline.logs import Dataset
from wakeline.logs.formats.table import MOST_ELEMENTS
from wakeline.online.tasks.simulator import Simulator
from wakeline.online.tasks.task import Purpose, Task, TestedPolicy, TestResult, VectorEnv
from wakeline.simulators.execution.bars import described, read_bars
from wakeline.simulators.execution.fills import with_fills
from wakeline.simulators.execution.generated import generated
from wakeline.simulators.execution.market import BAR_FEATURES, Market, date_of
from wakeline.simulators.execution.orders import Orders, made_orders, read_orders, split
from wakeline.simulators.execution.schedules import Schedules
from wakeline.simulators.execution.tables import Files
from wakeline.simulators.execution.trading import OWN_FEATURES, SHARES, Trading
from wakeline_core.errors import Refusal
from wakeline_core.job.online import SimulatorSpec
from wakeline_core.job.tasks import ExecutionArguments


class Execution(Task):
    actions, values, action_name = gym.spaces.Discrete(len(SHARES)), SHARES, "share"
    teacher, probe_rule, probe_steps = "hindsight", "twap", 20_000
    state_arguments = ("decision_minutes", "observed_bars")

    def __init__(self, spec: SimulatorSpec) -> None:
        super().__init__(spec)
        arguments = spec.task_arguments()
        assert isinstance(arguments, ExecutionArguments)
        files = Files(spec.data, arguments)
        bars = generated(arguments.generate) if arguments.generate else read_bars(files)
        self._shape_states(len(bars.minutes), arguments)
        market, findings = Market(bars, arguments.decision_minutes, arguments.observed_bars), files.findings
        orders = read_orders(files, market) if "orders" in spec.data else made_orders(market, arguments.order_size)
        if "fills" in spec.data:
            orders = with_fills(orders, files, market)
        files.require_declared_columns()
        if timed := np.count_nonzero((orders.window != market.window[0]).any(axis=1)):
            findings.info(
                "timed_orders", f"{timed:,} orders trade only within their own times, and are measured there."
            )
            windows, row = np.unique(np.column_stack([orders.row, orders.window]), axis=0, return_inverse=True)
            market, orders = market.narrowed(bars, windows[:, 0], windows[:, 1:]), orders._replace(row=row.ravel())
        self.market = market
        self.arguments, self.splits = arguments, split(orders, market, arguments)
        self.usual_demonstrations = len(self.splits.training.row)
        self._schedules = Schedules(market, arguments, self.splits.training)

        findings.info("market", f"The {'generated ' * bool(arguments.generate)}market has {described(bars)}.")
        parts = (
            f"{len(own.row):,} for {name} from {date_of(market.day[own.row].min())}"
            for name, own in self.splits._asdict().items()
        )
        findings.info("orders", f"The orders are split by date: {', '.join(parts)}.")
        self.findings, self.sources = findings.entries, files.sources
        # The days of all real symbols share their luck, so files count as one market.
        self._name = arguments.generate.model_dump_json() if arguments.generate else "real"
        self.seen_until = {self._name: date_of(market.day[self.splits.validation.row].max())}

    def _shape_states(self, minutes: int, arguments: ExecutionArguments) -> None:
        self.step_limit = -(-minutes // arguments.decision_minutes)
        bars = min(arguments.observed_bars, arguments.decision_minutes, minutes)
        if (states := self.step_limit * (bars * BAR_FEATURES + OWN_FEATURES)) > MOST_ELEMENTS:
            raise Refusal(
                f"With {self.step_limit} decisions a day, a state has {states:,} numbers; at most {MOST_ELEMENTS:,} "
                "are allowed. Raise [simulator.arguments] decision_minutes, or lower observed_bars."
            )
        self.observations = gym.spaces.Box(-np.inf, np.inf, (states,))
        self.history = (self.step_limit, bars, BAR_FEATURES, OWN_FEATURES) if self.step_limit > 1 else None

    def open(self, rule: str | None = None, observe: bool = True) -> VectorEnv:
        planner = self._schedules.planner(rule) if rule else None
        return Trading(self.market, self.arguments, self.orders_for, planner, observe)

    def orders_for(self, purpose: Purpose, seed: int, numbers: range) -> Orders:
        orders = self._orders(purpose)
        if purpose == Purpose.TRAINING:
            return orders.take(
                np.random.default_rng([seed, numbers.start]).integers(len(orders.row), size=len(numbers))
            )
        return orders.take(np.arange(numbers.start, numbers.stop) % len(orders.row))

    def _orders(self, purpose: Purpose) -> Orders:
        if purpose in (Purpose.TEST, Purpose.COMPARISON):
            return self.splits.test
        return self.splits.validation if purpose == Purpose.VALIDATION else self.splits.training

    def episodes(self, purpose: Purpose, asked: int) -> int:
        orders = self._orders(purpose)
        return asked if orders is self.splits.training else min(asked, len(orders.row))

    def groups(self, purpose: Purpose, count: int) -> np.ndarray:
        return self.market.day[self._orders(purpose).row[:count]]

    def run_test(self, simulator: Simulator, policy: TestedPolicy, logs: Dataset | None) -> TestResult:
        from wakeline.simulators.execution.testing import tested  # PPO's workers draw no charts.

        seen_until = policy.lineage.seen_until.get(self._name) if policy.lineage else None
        return tested(simulator, policy.act, self.market, self.arguments, self.splits.test, seen_until)
