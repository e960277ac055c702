"""Writes report.html: one self-contained page for an engineer who knows the plant and no RL."""

from collections.abc import Mapping

from wakeline.judge.causes import no_basis
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.plant.replay import Replay
from wakeline.report import charts, plant_charts
from wakeline.report.drawing import MOST_PANELS
from wakeline.report.templates import compiled, filled
from wakeline_core.result import STOP_REASONS, Result

MOST_CANDIDATES = 10  # In the table. result.json has them all.

HEADLINES = {
    "better": "Better than {}",
    "worse": "Worse than {}",
    "cannot_tell": "Cannot tell whether it is better",
}
LEARNERS = {
    "cql": "CQL",
    "td3bc": "TD3+BC",
    "rebrac": "ReBRAC",
    "iql": "IQL",
    "bc": "Cloning",
    "dqn": "DQN",
    "ppo": "PPO",
}
LEARNERS |= {
    "logged_law": "The logged law",
    "retuned_law": "The law, retuned",
    "extended_law": "The law, with more terms",
    "trimmed_law": "A network beside the law",
    "earlier": "The earlier policy",
}
MODELLED_PAGE = "report/modelled.html.jinja"
DOUBTS = {
    "sampling": "The log is a sample: other days would have gone differently",
    "model_spread": "Other models fit the log about as well",
    "models_disagree": "A model fitted to the rest of the log gives another figure",
    "shared_error": "An allowance for what every model gets wrong alike",
    "outside_the_data": "The policy goes beyond the logged states and actions",
    "backtest_error": "The model misjudges the logged controller itself",
}


def _names(result: Result) -> dict[str, str]:
    """A user's own learner goes by the name that the job gives it."""
    return {candidate.algorithm: candidate.algorithm for candidate in result.candidates} | LEARNERS


def _render(template: str, result: Result, **values: object) -> str:
    against = result.yardstick.against
    return filled(
        template,
        result=result,
        headline="Measured in the simulator"
        if result.cause == "no_logs"
        else HEADLINES[result.verdict].format(against),
        learners=_names(result),
        gain_chart=charts.gain(result.gain, against) if result.gain else None,
        **values,
    )


def render_measured_report(result: Result, template: str, shown: dict[str, object]) -> str:
    chart = charts.learning(result.online, result.logged_return) if result.online else None
    return _render(template, result, stops=STOP_REASONS, learning_chart=chart, **shown)


def render_report(result: Result, parts: Mapping[str, object]) -> str:
    return _render(MODELLED_PAGE, result, **parts)


def report_parts(result: Result, evidence: Evidence, assessment: Assessment) -> dict[str, object]:
    """Returns all that the page needs of the model. It can go to another process, and be filled in there."""
    ranked = sorted(
        result.candidates, key=lambda c: (not c.picked, c.estimated_return is None, -(c.estimated_return or 0))
    )
    best_of_each = {candidate.algorithm: candidate for candidate in reversed(ranked)}.values()
    shown = [c for place, c in enumerate(ranked) if place < MOST_CANDIDATES or c in best_of_each]
    dataset, has_time = evidence.log.dataset, evidence.log_sample.usual_length > 1
    unit, (responses_chart, forecasts_chart) = _unit(evidence), _charts_of_the_model(evidence)
    # A model that the verdict does not trust would only lend its figures a false air.
    trusted = has_time and not no_basis(evidence, assessment)
    is_replay = evidence.simulation.replay.family == Replay.family
    return dict(  # noqa: C408
        doubts=sorted(((size, DOUBTS[name]) for name, size in result.doubts.items()), reverse=True),
        candidates=shown,
        network_adds=_network_adds(result),
        fitted_rows=int(evidence.simulation.replay.fitted.sum()),
        held_out=evidence.rival is not None,
        trusted=trusted,
        is_replay=is_replay,
        unit=unit,
        most_panels=MOST_PANELS if dataset.present_states > MOST_PANELS else None,
        curves_chart=charts.curves(result, _names(result)) if any(c.curve for c in result.candidates) else None,
        actions_chart=None if has_time else charts.actions(evidence, assessment),
        stretch_chart=plant_charts.stretch(evidence, assessment, unit) if has_time else None,
        travel=plant_charts.travel(evidence, assessment) if has_time else [],
        responses=plant_charts.responses(evidence) if trusted and is_replay else [],
        responses_chart=responses_chart if trusted else None,
        forecasts_chart=forecasts_chart,
        coverage_chart=charts.coverage(evidence, assessment),
    )


def prepare_report(evidence: Evidence) -> None:
    """Does beforehand what no policy has a say in."""
    compiled(MODELLED_PAGE)
    _charts_of_the_model(evidence)


def _unit(evidence: Evidence) -> str:
    dataset = evidence.log.dataset
    return "seconds" if dataset.steps_per_hour else "units of the time column" if dataset.control_period else "rows"


def _charts_of_the_model(evidence: Evidence) -> tuple[object, object]:
    """Returns its step responses and its forecasts, or None for one that it has not."""
    if evidence.log_sample.usual_length <= 1:
        return None, None
    if "charts" not in evidence.kept:
        answers = evidence.simulation.replay.family == Replay.family and not no_basis(evidence)
        responses = plant_charts.step_responses(evidence, _unit(evidence)) if answers else None
        evidence.kept["charts"] = responses, plant_charts.forecasts(evidence)
    return evidence.kept["charts"]


def _network_adds(result: Result) -> float | None:
    """Returns what the best network adds to the best law, in the picking model."""
    rated = [(c.algorithm, c.estimated_return) for c in result.candidates if c.estimated_return is not None]
    laws = [rating for kind, rating in rated if kind.endswith("_law") and kind != "trimmed_law"]
    networks = [rating for kind, rating in rated if kind == "trimmed_law" or not charts.is_a_law(kind)]
    return max(networks) - max(laws) if laws and networks else None
