"""Holds the charts of a verdict."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import Assessment
from wakeline.report.drawing import LOGGED, MODEL, POLICY, WIDTH_INCHES, image, panels_for, styled
from wakeline_core.result import Interval, OnlineRecord, Result

LEARNER_COLOURS = {"cql": POLICY, "td3bc": MODEL, "iql": "#7a4fc0", "bc": "#18825a", "dqn": POLICY}
LEARNER_COLOURS["rebrac"] = "#b0306a"


@styled
def gain(interval: Interval, against: str) -> str:
    figure = Figure((WIDTH_INCHES, 1.1))
    axes = figure.add_axes((0.03, 0.28, 0.94, 0.48), ylim=(-1, 1), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color="#333")
    axes.annotate(against.removeprefix("the "), (0, 1), xytext=(0, 4), textcoords="offset points", ha="center")
    axes.plot([interval.low, interval.high], [0, 0], color=POLICY, linewidth=10, alpha=0.35, solid_capstyle="butt")
    axes.plot(interval.estimate, 0, "o", color=POLICY)
    axes.margins(x=0.12)
    return image(figure)


@styled
def is_a_law(algorithm: str) -> bool:
    return ":" not in algorithm and (algorithm.endswith("_law") or algorithm == "earlier")


def curves(result: Result, names: Mapping[str, str]) -> str:
    figure = Figure((WIDTH_INCHES, 2.8))
    axes = figure.add_axes((0.09, 0.17, 0.72, 0.79), xlabel="training updates", ylabel="estimated return")
    logged = result.logged_return if result.baseline_return is None else result.baseline_return
    assert logged is not None
    axes.axhline(logged, color="#333", linestyle="--", label="logged controller")
    labelled = set()
    for candidate in (candidate for candidate in result.candidates if candidate.curve):
        updates, returns = np.transpose(candidate.curve)
        name = "laws" if is_a_law(candidate.algorithm) else names[candidate.algorithm]
        label = None if name in labelled else name
        labelled.add(name)
        axes.plot(
            updates,
            returns,
            ".-",
            color=LEARNER_COLOURS.get(candidate.algorithm, "#333" if name == "laws" else "#a06a00"),
            alpha=0.45,
            linewidth=1,
            label=label,
        )
        if candidate.picked:
            axes.plot(
                candidate.kept_at_update or 0,
                candidate.estimated_return or 0,
                "k*",
                markersize=13,
                label="the pick",
                zorder=3,
            )
    # A candidate that did terribly would flatten all the others.
    best = max(result.estimated_return or 0, logged)
    span = max(abs((result.estimated_return or 0) - logged), 0.2 * abs(best), 1e-9)
    axes.set_ylim(max(axes.get_ylim()[0], best - 2.5 * span), best + 0.15 * span)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return image(figure)


@styled
def learning(online: OnlineRecord, logged_return: float | None) -> str:
    figure, (validation, training) = panels_for(["Validation, by simulator step", "Training, by episode"], height=2.6)
    steps, means = np.transpose(online.validations)
    if not online.steps:
        figure, (validation,) = panels_for(["Validation, by iteration"], height=2.6)
        steps = np.arange(1, len(means) + 1)
    validation.plot(steps, means, ".-", color=POLICY)
    validation.plot(steps[means.argmax()], means.max(), "k*", markersize=13)
    if logged_return is not None:
        validation.axhline(logged_return, color="#333", linestyle="--", label="logged controller")
        validation.legend()
    if returns := online.episode_returns:
        episodes, window = np.linspace(1, online.episodes, len(returns)), min(10, len(returns))
        training.plot(episodes, returns, color=LOGGED, linewidth=0.6)
        smoothed = np.convolve(returns, np.ones(window) / window, "valid")
        training.plot(episodes[window - 1 :], smoothed, color=POLICY, label=f"mean of {window}")
        training.legend()
    return image(figure)


@styled
def actions(evidence: Evidence, assessment: Assessment) -> str:
    """Draws the actions, for episodes of one step, which have no stretch to show."""
    dataset, random = evidence.log.dataset, np.random.default_rng(0)
    logged = evidence.log_sample.data.action[evidence.simulation.scenarios.rows[0, :400].numpy()]
    chosen = assessment.trace.action[0, 0, :400].numpy()
    figure, panels = panels_for(dataset.action_names, height=2.5)
    for column, panel in enumerate(panels):
        limits = np.array([dataset.action_min[column], dataset.action_max[column]])
        # Discrete actions would all fall on the same few dots.
        jitter = random.normal(size=(2, len(logged))) * np.ptp(limits) * (0 if dataset.choices is None else 0.02)
        panel.plot(limits, limits, color=LOGGED)
        panel.plot(logged[:, column] + jitter[0], chosen[:, column] + jitter[1], ".", color=POLICY, alpha=0.35)
        panel.set(xlabel="logged", ylabel="policy")
    return image(figure)


@styled
def coverage(evidence: Evidence, assessment: Assessment) -> str:
    log, trace = evidence.log_sample, assessment.trace
    visited = evidence.simulation.replay.in_units(trace.state[:, 0]).flatten(0, 1).numpy()
    figure, panels = panels_for(log.dataset.state_names[: log.state.shape[1]], height=1.7)
    drawn = (
        (log.state, np.ones(len(log)), LOGGED, True),
        (visited, trace.running[:, 0].flatten().numpy(), POLICY, False),
    )
    for column, panel in enumerate(panels):
        both = np.concatenate([log.state[:, column], visited[drawn[1][1] > 0.01, column]])
        padding = 1e-5 * np.abs(both).max() or 1  # For a column that is constant, or is but for rounding.
        edges = np.linspace(both.min() - padding, both.max() + padding, 31)
        for values, weights, colour, fill in drawn:
            shares = np.histogram(values[:, column], edges, weights=weights)[0] / weights.sum()
            panel.stairs(shares, edges, color=colour, fill=fill, alpha=0.5 if fill else 1, linewidth=1.5)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
    return image(figure)
