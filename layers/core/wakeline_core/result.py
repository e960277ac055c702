"""Holds the schema of result.json. Readers ignore keys they do not know, so it can grow."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, JsonValue

from wakeline_core.errors import quoted, rounded

RESULT_FILE, REPORT_FILE, FAVOURITE_FILE = "result.json", "report.html", "favourite.onnx"
PLANT_FILE, WATCH_FILE = "plant.npz", "watch.json"
LAW_FAR_AHEAD = "law_far_ahead"  # The kind of a trial's finding that stops its tuner.


def candidate_file(number: int) -> str:
    """Returns the name under which a trial keeps a network that is not its pick."""
    return f"candidate-{number}.onnx"


class Finding(BaseModel):
    severity: Literal["info", "warning", "fatal"]
    message: str
    kind: str | None = None  # For programs. docs/logs.md lists them.


class Interval(BaseModel):
    estimate: float
    low: float
    high: float


class Yardstick(BaseModel):
    """Holds what a gain is measured against, and in what."""

    against: str = "the logged controller"
    unit: str = "an episode"
    level: float = 0.9  # Of the interval.


AtALimit = Literal["stops", "tracks", "clamped", "winds_up"]
_AT_A_LIMIT = {
    "tracks": "; at a limit its integral follows the output",
    "clamped": "; at a limit its integral runs on, up to that limit",
    "winds_up": "; at a limit its integral winds up",
}


class PidSettings(BaseModel):
    """Holds a PID's settings in the ideal form. Times are in the unit of the log's time column, and None for a term
    that is absent.
    """

    kind: Literal["pid"] = "pid"
    gain: float
    integral_time: float | None
    derivative_time: float | None
    feed_forward: dict[str, float] = {}
    set_point_weight: float = 1.0  # The share of the set point that the proportional term sees,
    derivative_weight: float = 0.0  # and the derivative.
    measurement_filter: float | None = None
    derivative_filter: float | None = None
    scan_time: float | None = None
    fixed_set_point: float | None = None  # Where no column holds one.
    bias: float | None = None  # Where there is no integral.
    lowest_set_point: float | None = None  # Any set point is held within these.
    highest_set_point: float | None = None
    at_a_limit: AtALimit = "stops"  # What the integral does.

    @property
    def text(self) -> str:
        terms = {"gain": self.gain, "integral time": self.integral_time, "derivative time": self.derivative_time}
        terms |= {"measurement filter": self.measurement_filter, "derivative filter": self.derivative_filter}
        terms |= {f"feed-forward from {quoted(name)}": gain for name, gain in self.feed_forward.items()}
        terms |= {"set-point weight": self.set_point_weight if abs(self.set_point_weight - 1) > 0.02 else None}
        terms |= {"bias": self.bias, "set point at least": self.lowest_set_point}
        terms |= {"set point at most": self.highest_set_point}
        form = "P" + "I" * bool(self.integral_time) + "D" * bool(self.derivative_time)
        given = ", ".join(f"{name} {rounded(value, 4)}" for name, value in terms.items() if value is not None)
        return f"{form} with {given}{_AT_A_LIMIT.get(self.at_a_limit, '')}"


class OnOffSettings(BaseModel):
    """The action goes to `raising` where the measurement is `raise_below` under its set point, and back where it is
    `lower_above` over it.
    """

    kind: Literal["on_off"] = "on_off"
    raising: float
    lowering: float
    raise_below: float
    lower_above: float
    look_ahead: float | None = None  # The measurement is taken where its trend puts it in this time.
    derivative_filter: float | None = None
    fixed_set_point: float | None = None
    lowest_set_point: float | None = None
    highest_set_point: float | None = None

    @property
    def text(self) -> str:
        rule = (
            f"on/off, to {self.raising:g} at {rounded(self.raise_below)} below the set point, "
            f"and to {self.lowering:g} at {rounded(self.lower_above)} above it"
        )
        ends = {"least": self.lowest_set_point, "most": self.highest_set_point}
        rule += "".join(
            f", with the set point at {word} {rounded(end, 4)}" for word, end in ends.items() if end is not None
        )
        return rule + (f", looking {rounded(self.look_ahead)} ahead" if self.look_ahead else "")


class Margins(BaseModel):
    """Holds a loop's stability margins in the model of the plant, with any other loop in manual. None where there is no
    such crossing.
    """

    stable: bool
    gain: float | None  # The factor by which the plant's gain may rise.
    phase: float | None  # In degrees.
    delay: float | None  # The dead time that may be added.
    peak_sensitivity: float


class Figures(BaseModel):
    """Holds a loop's performance in the units of the measurement, the output and the log's time."""

    mean_error: float
    overshoot: float | None  # As a share of a set point's step.
    settling_time: float | None  # To within a tenth of the step.
    travel: float  # In an hour if the log's time is known, and else in a row.
    output_deviation: float | None = None  # The output's standard deviation.


class LoopFigures(BaseModel):
    action: str
    measurement: str
    before: Figures
    after: Figures | None
    travel_in: Literal["an hour", "a row"]

    @property
    def text(self) -> str:
        def both(name: str, form: Callable[[float], str] = rounded) -> str:
            values = (getattr(own, name) for own in (self.before, self.after) if own)
            return " -> ".join("n/a" if value is None else form(value) for value in values)

        stepped = f"overshoot {both('overshoot', '{:.0%}'.format)}, settling time {both('settling_time')}, "
        return (
            f"{quoted(self.measurement)}, in the judged rows: mean error {both('mean_error')}, "
            f"{stepped * (self.before.overshoot is not None)}travel {both('travel')} per {self.travel_in.split()[1]}"
        )


class Tuning(BaseModel):
    name: Literal["logged", "proposed", "slow", "medium", "fast", "typed"]
    settings: PidSettings
    typed: dict[str, float | str] | None  # As [actions] controller takes them. None if its form has no such settings.
    text: str
    margins: Margins | None
    verdict: Literal["better", "worse", "cannot_tell"] | None = None  # On all the loops' tunings of this name.
    gain: Interval | None = None
    figures: Figures | None = None


class Oscillation(BaseModel):
    period: float
    amplitude: float  # Half of the swing, in the measurement's unit.
    share: float  # Of the rows.
    error_share: float


class Health(BaseModel):
    """Holds a loop's condition, as seen from the log alone. Shares are of the rows, and `advice` is no verdict."""

    action: str
    measurement: str
    set_point: str | None
    mean_error: float
    saturated: float
    manual: float
    travel: float
    reversals: float
    counted_in: Literal["an hour", "a row"]
    oscillation: Oscillation | None = None
    sticking: float | None = None  # The move that it takes to free the valve.
    fault: Literal["logged_too_slowly", "sticking_valve", "oscillation", "saturated", "sluggish"] | None = None
    advice: str = ""
    step: dict[str, float] = {}  # Where the advice is to retune: the factor on each setting that it changes.

    @property
    def text(self) -> str:
        text = (
            f"{quoted(self.measurement)} is off {'' if self.set_point else 'its usual value '}by "
            f"{rounded(self.mean_error)} on average. {quoted(self.action)} is "
            f"at a limit in {self.saturated:.0%} of the rows and in manual in {self.manual:.0%}; it travels "
            f"{rounded(self.travel, 4)} and reverses {rounded(self.reversals)} times per {self.counted_in.split()[1]}."
        )
        if swing := self.oscillation:
            text += (
                f" The loop oscillates by up to \u00b1{rounded(swing.amplitude, 2)} with a period of "
                f"{rounded(swing.period, 4)}{' s' * (self.counted_in == 'an hour')}, in {swing.share:.0%} of the rows."
            )
        return text + (
            f" The valve sticks, until it is asked for about {rounded(self.sticking, 2)} more." if self.sticking else ""
        )


class Loop(BaseModel):
    action: str
    measurement: str
    set_point: str | None
    logged: PidSettings | OnOffSettings
    is_rough: bool = False  # The logged settings fit badly, and may be far from the controller's.
    proposed: PidSettings | OnOffSettings | None = None
    proposed_verdict: Literal["better", "worse", "cannot_tell"] | None = None  # On all the proposed settings together.
    proposed_gain: Interval | None = None
    tunings: list[Tuning] = []

    @property
    def proposed_text(self) -> str:
        logged, proposed = self.logged, self.proposed
        text = proposed.text if proposed else ""
        if proposed and proposed.fixed_set_point not in (None, logged.fixed_set_point):
            text += f", with the set point at {rounded(proposed.fixed_set_point, 4)}"
        return text

    @property
    def title(self) -> str:
        fixed = self.logged.fixed_set_point
        wanted = quoted(self.set_point) if fixed is None else f"{rounded(fixed, 4)}"
        return f"{quoted(self.action)} holds {quoted(self.measurement)} at {wanted}"


class Candidate(BaseModel):
    """Holds one trained configuration, described at the iteration that was kept."""

    id: int
    algorithm: str
    settings: dict[str, int | float]
    status: Literal["trained", "diverged"]
    picked: bool = False
    refined_from: int | None = None  # The candidate whose actor this one improved, in the plant model.
    started_from: int | None = None  # The clone whose actor this learner began with.
    from_tuner: bool = False  # A SageMaker trial trained it.
    updates: int
    kept_at_update: int | None = None
    estimated_return: float | None = None
    model_spread: float | None = None
    td_mse: float | None = None
    validation_actor_loss: float | None = None  # Only where it is the objective.
    curve: list[tuple[int, float]] = []  # Updates, and the estimated return then.


class LimitShares(BaseModel):
    """Holds the shares of the steps that pass a limit. `kept` is None where that is not sure either way."""

    limit: str
    min: float | None
    max: float | None
    allowed: float
    logged: Interval
    policy: Interval | None  # None where the log gives no basis.
    kept: bool | None

    @property
    def title(self) -> str:
        ends = [f"{word} {end:g}" for word, end in (("at least", self.min), ("at most", self.max)) if end is not None]
        return f"{quoted(self.limit)} {' and '.join(ends)}"

    @property
    def text(self) -> str:
        logged, policy = (
            f"{share.estimate:.2%} ({share.low:.2%} to {share.high:.2%})" if share else "no figure"
            for share in (self.logged, self.policy)
        )
        rule = f"{self.title}, for all but {100 * self.allowed:g}% of the steps"
        return f"{rule}. Passed in the log: {logged}; by the policy: {policy}."


class Part(BaseModel):
    """Holds the gain in one kind of situation, for as many steps as an episode has."""

    kind: Literal["worst_tenth", "bad_days", "category", "region"]
    name: str
    share: float  # Of the steps.
    gain: Interval


class BacktestGroup(BaseModel):
    """Holds the episodes of one logging policy: their mean return, and what the model gives a copy of that policy."""

    share: float  # Of the episodes.
    logged: float
    modelled: float


class Backtest(BaseModel):
    family: str  # Of the model: "replay" or "ensemble".
    passed: bool
    groups: list[BacktestGroup]  # The worst first. Empty if the rollouts ran away.
    tolerance: float  # For the error of their returns, beyond what chance explains.

    def error(self, sign: int = 0) -> float:
        """Returns the root mean square over the groups: of overestimates for 1, of underestimates for -1, and of all
        for 0.
        """
        errors = ((group.modelled - group.logged, group.share) for group in self.groups)
        return sum(share * error**2 for error, share in errors if error * sign >= 0) ** 0.5

    @property
    def text(self) -> str:
        pairs = ", ".join(f"{rounded(g.modelled, 4)} where the log has {rounded(g.logged, 4)}" for g in self.groups)
        whose = "each policy that wrote the log" if len(self.groups) > 1 else "the logged controller"
        return f"for a copy of {whose}, it gives {pairs or 'no finite return'}"


class Judgement(BaseModel):
    verdict: Literal["better", "worse", "cannot_tell"]
    gain: Interval | None = None
    reason: str
    cause: str | None = None
    next_step: str = ""
    doubts: dict[str, float] = {}
    outside_share: float | None = None
    second_opinion: Interval | None = None
    yardstick: Yardstick = Yardstick()
    gain_per_hour: Interval | None = None
    baseline_return: float | None = None  # Of the controller that runs now, which `gain` is over.
    limits: list[LimitShares] = []
    parts: list[Part] = []
    figures: list[LoopFigures] = []
    backtest: Backtest | None = None  # Of the model that the verdict rests on.

    @property
    def gain_text(self) -> str:
        if not (gain := self.gain):
            return "no figure"
        interval = f"{100 * self.yardstick.level:.3g}% interval {gain.low:+.4g} to {gain.high:+.4g}"
        return f"{gain.estimate:+.4g} {self.yardstick.unit} ({interval})"


class Comparison(Judgement):
    """The gain is over a registered version, not over the logged controller."""

    version: int


class Favourite(Judgement):
    """Holds the search's pick, where it was not proven and a safer policy was exported instead."""

    candidate: int
    file: str = FAVOURITE_FILE


class LogFileDigest(BaseModel):
    name: str  # Within the logs' folder or prefix.
    size: int
    sha256: str


class Provenance(BaseModel):
    logs: list[LogFileDigest]
    data: dict[str, list[LogFileDigest]] = {}  # The simulator's.
    job: dict[str, JsonValue]  # Every key that was set, but for the path.
    code_sha256: str
    started_from_sha256: str | None = None
    device: str | None = None  # "the CPU", or the GPU's name.
    compared_on: list[LogFileDigest] | None = None  # If the logs had changed by the comparison.
    # On SageMaker: the tuning job, and the S3 addresses of the logs, the job file and the code.
    addresses: dict[str, str] = {}


class Measured(BaseModel):
    """Holds undiscounted returns of the exported policy, on test episodes in the simulator."""

    environment: str
    episodes: int
    mean_return: float
    low: float  # A 90% interval for the mean.
    high: float
    min_return: float
    max_return: float
    figures: dict[str, float | None] = {}  # A built-in simulator's own.


STOP_REASONS = {
    "reached_return": "Training stopped early: the validation return reached stop_at_return.",
    "no_improvement": "Training stopped early: the validation return did not rise for as many rounds as patience "
    "allows.",
    "diverged": "Training stopped early: it diverged. The best policy from before was kept.",
}


class OnlineRecord(BaseModel):
    steps: int
    episodes: int
    stopped: Literal["reached_return", "no_improvement", "diverged"] | None = None
    validations: list[tuple[int, float]]  # Online steps so far, and the mean return then.
    episode_returns: list[float]  # With exploration. A long run's are averaged in equal blocks.


class HeldOut(BaseModel):
    """Holds what no candidate was trained or picked on."""

    transitions: int
    episodes: list[int]  # From 0, in the order that they were read. Of a long one, only some rows may be held out.
    rows: dict[str, str]  # For each file, spans of rows as in "2-81,402-480".


class TrialsWorth(BaseModel):
    """Holds the best estimated returns in a closing job, of the tuner's candidates and of the job's own."""

    with_trials: float
    without_trials: float
    added: float  # Never below 0.
    exported: bool  # The exported policy came from a trial.

    @property
    def text(self) -> str:
        ratings = f"their best rates {self.with_trials:.5g}, and the closing job's own best {self.without_trials:.5g}"
        added = f"added {self.added:.3g} to the estimated return" if self.added else "added nothing"
        return f"The trials {added}: {ratings}. The exported policy is {'' if self.exported else 'not '}a trial's."


class Result(Judgement):
    """For a policy that was only evaluated, there are no candidates and no pick."""

    format_version: Literal[1] = 1
    wakeline_version: str
    logged_return: float | None  # None only for a job with no logs.
    estimated_return: float | None = None
    objective: str | None = None
    picked: int | None = None
    candidates: list[Candidate] = []
    episodes: int
    transitions: int
    external: list[str]
    findings: list[Finding]
    warm_started: bool = False
    policy_sha256: str
    provenance: Provenance | None = None
    versus_serving: Comparison | None = None
    measured: Measured | None = None
    online: OnlineRecord | None = None
    loops: list[Loop] = []
    health: list[Health] = []
    favourite: Favourite | None = None
    held_out: HeldOut | None = None
    trials: TrialsWorth | None = None


class SurveyedLoop(BaseModel):
    action: str
    measurement: str
    set_point: str | None
    job: str  # Within the survey's folder, as is
    report: str | None = None
    logged: PidSettings | OnOffSettings | None = None
    proposed: PidSettings | OnOffSettings | None = None
    typed: str | None = None
    error_cut: float = 0.0  # The share of the mean error that retuning would remove.
    is_modelled: bool = False  # Otherwise that share is a guess from the loop's health.
    verdict: Literal["better", "worse", "cannot_tell"] = "cannot_tell"
    reason: str = ""
    health: Health | None = None
    cause: str | None = None
    # Other loops, each by its measurement:
    master: str | None = None  # whose output is this one's set point;
    neighbours: list[str] = []  # which a change here will disturb;
    oscillation_source: str | None = None  # and where a swing that it shares begins, which may be itself.
    is_a_surge_volume: bool = False  # A level that is there to take up surges, so that its output stays calm.


class Survey(BaseModel):
    format_version: Literal[1] = 1
    tags: int
    loops: list[SurveyedLoop]
    unused_tags: list[str]


class PlantChange(BaseModel):
    kind: str
    column: str
    since: str  # A file and a row.
    size: float | None
    message: str


class Watched(BaseModel):
    """Holds what `wakeline watch` found. The gains are for an episode of the run's own log."""

    format_version: Literal[1] = 1
    status: Literal["unchanged", "changed", "too_little_data"]
    reason: str
    rows: int
    changes: list[PlantChange] = []
    policy_share: float = 0.0  # Of the rows, in which the run's policy was in charge.
    promised_gain: Interval | None = None
    realised_gain: Interval | None = None
