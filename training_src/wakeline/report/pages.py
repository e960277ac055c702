"""report.html: one self-contained page for an engineer who knows the plant and no RL."""

import jinja2

from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.judge.verdict import can_rank
from wakeline.report import charts
from wakeline.report.drawing import MOST_PANELS
from wakeline_core.policy import Actor
from wakeline_core.result import STOP_REASONS, Result

MOST_CANDIDATES = 10

HEADLINES = {
    "better": "Better than {}",
    "worse": "Worse than {}",
    "cannot_tell": "Cannot tell whether it is better",
}
LEARNERS = {"cql": "CQL", "td3bc": "TD3+BC", "iql": "IQL", "bc": "Cloning", "dqn": "DQN", "ppo": "PPO"}
DOUBTS = {
    "sampling": "The log is a sample: other episodes would have gone differently",
    "model_spread": "Models fitted to other draws of the held-out episodes differ",
    "models_disagree": "A model fitted to the other episodes gives another figure",
    "logged_return_error": "The model misjudges the logged controller's own return",
    "multi_step_error": "The model's forecasts drift where the policy operates",
    "shared_error": "An allowance for what every model gets wrong alike",
    "outside_the_data": "The policy goes where there is little data",
}


def _render(template: str, result: Result, **values: object) -> str:
    loader = jinja2.PackageLoader("wakeline", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"number": lambda value: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"}
    against = result.yardstick.against
    return environment.get_template(template).render(
        result=result,
        headline="Measured in the simulator"
        if result.cause == "no_logs"
        else HEADLINES[result.verdict].format(against),
        learners=LEARNERS,
        gain_chart=charts.gain(result.gain, against) if result.gain else None,
        **values,
    )


def render_measured_report(result: Result, template: str, shown: dict[str, object]) -> str:
    chart = charts.learning(result.online, result.logged_return) if result.online else None
    return _render(template, result, stops=STOP_REASONS, learning_chart=chart, **shown)


def render_report(result: Result, evidence: Evidence, assessment: Assessment, actor: Actor) -> str:
    ranked = sorted(
        result.candidates, key=lambda c: (not c.picked, c.estimated_return is None, -(c.estimated_return or 0))
    )
    best_of_each = {candidate.algorithm: candidate for candidate in reversed(ranked)}.values()
    shown = [c for place, c in enumerate(ranked) if place < MOST_CANDIDATES or c in best_of_each]
    return _render(
        "report/modelled.html.jinja",
        result,
        doubts=sorted(((size, DOUBTS[name]) for name, size in result.doubts.items()), reverse=True),
        candidates=shown,
        held_out_rows=int(evidence.log.held_out.sum()),
        beyond_share=assessment.beyond_share,
        can_rank=can_rank(evidence),
        diagnostics=evidence.diagnostics,
        most_panels=MOST_PANELS if evidence.log.dataset.present_states > MOST_PANELS else None,
        curves_chart=charts.curves(result, LEARNERS) if result.candidates else None,
        actions_chart=charts.actions(evidence.log, actor),
        forecasts_chart=charts.forecasts(evidence),
        coverage_chart=charts.coverage(evidence.log, assessment),
    )
