"""Trains one configuration and its neighbours, with checkpoints."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from wakeline.compute.cores import available_cores
from wakeline.compute.device import on_device, prepare_cpu
from wakeline.exporting.candidate import Network
from wakeline.judge.evidence import gather_evidence, modeller_for
from wakeline.plant.families import Fit
from wakeline.training import checkpoint
from wakeline.training.candidates import CandidateState, exported, pick
from wakeline.training.conclusion import Conclusion
from wakeline.training.curves import TENSORBOARD_FOLDER, Curves
from wakeline.training.inputs import Inputs, PathLike, announce
from wakeline.training.neighbours import population_around
from wakeline.training.problem import Problem, modelled, of_the_same_family, training_problem, verdicts_model
from wakeline.training.results import SKIPPED, write_unjudged
from wakeline.training.run import Run
from wakeline.training.start import with_its_start
from wakeline_core.errors import Refusal
from wakeline_core.files import write_atomically
from wakeline_core.job.checks import idle_keys
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import RESULT_FILE, Result

MOST_SAVING_SHARE = 0.05  # Of the time. A large population skips checkpoints to keep to it.

logger = logging.getLogger(__name__)


def run_training(
    trainer_for: Callable[[Inputs, list[CandidateState], Path], "Trainer"],
    inputs: Inputs,
    out: Path,
    on_metrics: Callable[[dict[str, float]], None],
    checkpoints: PathLike | None,
    save_as_it_goes: bool,
) -> Result:
    """`trainer_for` gets the population as it was restored, and a folder for TensorBoard."""
    folder = Path(checkpoints) if checkpoints else out / "checkpoints"
    inputs, path, population, metrics = _resumed(inputs, folder)
    job = inputs.job
    iterations = job.offline_iterations + job.online_rounds
    restored_at = int(metrics.get("training_iteration", 0))
    if restored_at > iterations:
        raise Refusal(
            f"{path} has trained {restored_at} iterations, more than the {iterations} asked for. "
            f"Raise {'[online] rounds' if job.online_rounds else 'training_iterations'}, or train into another folder."
        )
    announce(inputs)
    if idle := idle_keys(job):
        logger.warning("Warning: %s has no use for [train] %s in this job.", job.train.algorithm, ", ".join(idle))
    if not metrics and not path.exists() and any(folder.glob("checkpoint-*.npz")):
        logger.info("The checkpoints in %s are of other logs or settings, so training starts afresh.", folder)

    with closing(trainer_for(inputs, population, Path(checkpoints or out) / TENSORBOARD_FOLDER)) as trainer:
        run, started, written = trainer.run, time.monotonic() - metrics.get("time_total_s", 0), None
        next_save = 0.0
        if metrics:
            logger.info("Resuming after iteration %d of %d.", restored_at, iterations)
            if restored_at == iterations or run.stopped:
                on_metrics(metrics | {"iterations_since_restore": 0})
        for iteration in range(restored_at + 1, iterations + 1):
            if run.stopped and metrics:
                break
            run.train_iteration()
            each_members = run.assess()
            if run.all_diverged and save_as_it_goes:
                for name in (POLICY_FILE, RESULT_FILE):
                    (out / name).unlink(missing_ok=True)
            best = pick(job.tune.objective, run.outcomes)
            if run.stopped == "diverged":
                break
            now, rounds = time.monotonic(), max(0, iteration - job.offline_iterations)
            metrics = each_members[best.candidate.id] | run.counters(best)
            metrics |= {"training_iteration": iteration, "iterations_since_restore": iteration - restored_at}
            metrics["time_total_s"] = round(now - started, 3)
            if (
                (rounds % job.online.checkpoint_every == 0 and now >= next_save)
                or iteration == iterations
                or run.stopped
            ):
                checkpoint.save(path, run.resumable(), metrics, trainer.inputs.log)
                if len(population) > 1:  # On a GPU, saving one can take longer than an iteration.
                    next_save = now + (time.monotonic() - now) / MOST_SAVING_SHARE
            if save_as_it_goes and best.policy is not written:
                write_unjudged(out, trainer.inputs, run.outcomes)
                written = best.policy
            if job.online.keep_rounds:
                latest = exported(
                    CandidateState(best.candidate, Network(run.learner.weights(0))),
                    trainer.inputs.log,
                    job.logs,
                    inputs.lineage,
                )
                write_atomically(out / "rounds" / f"{iteration}.onnx", latest)
            trainer.record(metrics)
            on_metrics(metrics)
        return trainer.conclude(out)


def _resumed(inputs: Inputs, folder: Path) -> tuple[Inputs, Path, list[CandidateState], dict[str, float]]:
    """Returns the inputs with its checkpoint's path, population and last metrics. A run that was begun with no sizing
    goes on so.
    """
    for job in (inputs.job, inputs.unsized):
        path = checkpoint.checkpoint_path(folder, replace(inputs, job=job), population_around(job))
        if saved := checkpoint.load(path, replace(inputs, job=job)):
            return inputs.as_trained(job, saved.split, saved.screened), path, saved.population, saved.metrics
        if inputs.job.train == inputs.unsized.train:
            break
    population = population_around(inputs.job)
    return inputs, checkpoint.checkpoint_path(folder, inputs, population), population, {}


class Trainer(Protocol):
    """This is a run, and the way that its best policy is judged."""

    @property
    def inputs(self) -> Inputs: ...

    @property
    def run(self) -> Run: ...

    def record(self, metrics: dict[str, float]) -> None:
        """Takes each iteration's metrics, for TensorBoard."""

    def conclude(self, out: Path) -> Result: ...

    def close(self) -> None: ...


class OfflineTrainer:
    def __init__(self, inputs: Inputs, population: list[CandidateState], board: Path) -> None:
        job, log = inputs.job, inputs.log
        self.inputs, self._problem = inputs, training_problem(inputs)
        self._modeller, self._stack = modeller_for(log, job.judge.model_updates, inputs.device), ExitStack()
        self._fit: Callable[[], Fit | None] = lambda: None
        with ExitStack() as stack:
            if job.judge.verdict:
                prepare_cpu(threads=1)
                begun = stack.enter_context(verdicts_model(self._modeller, self._modeller.families[0]))
                self._problem = modelled(self._problem, self._modeller, bad_days=job.tune.bad_days)
                self._fit = stack.enter_context(of_the_same_family(self._modeller, self._problem, begun))
            self._problem = with_its_start(self._problem, inputs)
            prepare_cpu(job.train.threads or available_cores())
            self.run = Run(job.train, job.tune.objective, on_device(self._problem, inputs.device), population)
            self._curves = stack.enter_context(closing(Curves(board)))
            self._stack = stack.pop_all()

    def record(self, metrics: dict[str, float]) -> None:
        self._curves.write(metrics, int(metrics["num_grad_updates_lifetime"]))

    def conclude(self, out: Path) -> Result:
        inputs, problem = self.inputs, self._problem
        if not isinstance(problem, Problem):
            return write_unjudged(out, inputs, self.run.outcomes, SKIPPED)
        logger.info("Judging the policy on the held-out episodes.")
        prepare_cpu(threads=1)
        evidence = gather_evidence(self._modeller, problem.simulation, problem.identification, self._fit())
        return self._write(Conclusion(inputs, problem, self.run.outcomes, evidence), out)

    def _write(self, conclusion: Conclusion, out: Path) -> Result:
        return conclusion.write_the_pick(out)

    def close(self) -> None:
        self._stack.close()
