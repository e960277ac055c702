"""`wakeline tune` on RL data sets, beside d3rlpy's four learners at the same CPU time.

Each argument is a Gymnasium task and a job file with a log of it, such as Hopper-v4=hopper/job.toml, or
neorl2:DMSD=dmsd/job.toml. The task only gives the true returns, after the search has ended. d3rlpy has no way to pick
without it, so its best is picked with the task.
"""

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime

from contestants import peer_environment, peer_python
from playing import mean_return
from searching import searched_and_written
from wakeline import load_job
from wakeline.compute.cores import available_cores
from wakeline.logs import Dataset
from wakeline.training.candidates import exported
from wakeline_core.result import Candidate

PEERS = ("bc", "iql", "td3bc", "cql")


def true_return(task: str, episodes: int, policy: bytes) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(policy, options)
    return mean_return(task, lambda states: session.run(["action"], {"state": states})[0], episodes)


def d3rlpy_policies(dataset: Dataset, seconds: float) -> dict[str, bytes]:
    """Each learner gets one core for so long."""
    data, script = dataset.transitions, Path(__file__).with_name("data_set_d3rlpy.py")
    with tempfile.TemporaryDirectory() as folder:
        columns = {name: getattr(data, name) for name in ("state", "action", "reward", "terminal", "episode")}
        np.savez(Path(folder, "log.npz"), **columns)

        def trained(algorithm: str) -> bytes:
            command = [peer_python("d3rlpy"), str(script), algorithm, str(seconds)]
            subprocess.run(command, cwd=folder, env=peer_environment(1), check=True, stdout=subprocess.DEVNULL)
            return Path(folder, f"{algorithm}.onnx").read_bytes()

        with ThreadPoolExecutor(available_cores()) as pool:
            return dict(zip(PEERS, pool.map(trained, PEERS), strict=True))


def name_of(candidate: Candidate) -> str:
    share = candidate.settings.get("best_share")
    refined = ", refined" * (candidate.refined_from is not None)
    return f"#{candidate.id} {candidate.algorithm}" + (f" on the best {share:.0%}" if share else "") + refined


def measure(task: str, job: Path, options: argparse.Namespace) -> str:
    """Prints every candidate, and gives the log's row."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        conclusion, result = searched_and_written(load_job(job, options.set), Path(folder))
        seconds = time.monotonic() - started
    log, outcomes = conclusion.inputs.log, [outcome for outcome in conclusion.outcomes if outcome.policy]
    peers = d3rlpy_policies(log.dataset, seconds * available_cores() / len(PEERS)) if options.d3rlpy else {}
    policies = [*(exported(outcome, log) for outcome in outcomes), *peers.values()]
    with ProcessPoolExecutor(available_cores(), get_context("spawn")) as pool:
        returns = list(pool.map(partial(true_return, task, options.episodes), policies))
    own = {outcome.candidate.id: value for outcome, value in zip(outcomes, returns, strict=False)}
    print(f"\n{job}: {result.backtest and result.backtest.text}. {result.reason}")
    print("| Candidate | Updates | Estimated | True |\n|---|---|---|---|")
    for candidate in (outcome.candidate for outcome in outcomes):
        estimate = "" if candidate.estimated_return is None else f"{candidate.estimated_return:.0f}"
        print(f"| {name_of(candidate)} | {candidate.updates} | {estimate} | {own[candidate.id]:.0f} |", flush=True)
    picked, logged = next(candidate for candidate in result.candidates if candidate.picked), result.logged_return
    interval = f", {logged + result.gain.low:.0f} to {logged + result.gain.high:.0f}" if result.gain else ""
    cells = [job.parent.name, f"{logged:.0f}", f"{own[picked.id]:.0f}", name_of(picked), result.verdict + interval]
    cells += [f"{max(own.values()) - own[picked.id]:.0f}", f"{seconds:.0f}"]
    return "| " + " | ".join([*cells, *(f"{value:.0f}" for value in returns[len(outcomes) :])]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", metavar="TASK=JOB")
    parser.add_argument("--d3rlpy", action="store_true", help="for continuous actions from -1 to 1")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--set", nargs="+", default=[], metavar="SECTION.KEY=VALUE", help="for every job")
    options, rows = parser.parse_args(), []
    for task, _, job in (log.partition("=") for log in options.logs):
        rows.append(measure(task, Path(job), options))
        print(rows[-1], flush=True)
    names = ["Log", "Logged", "Exported", "Picked", "Verdict", "Regret", "Seconds", *PEERS * options.d3rlpy]
    print("\n| " + " | ".join(names) + " |", "|---" * len(names) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
