"""Works out which settings to try: first an even spread over the ranges, then Optuna's guesses from the results."""

import math

import optuna
from optuna.distributions import FloatDistribution
from torch.quasirandom import SobolEngine

from wakeline.policies.registry import learner_for
from wakeline_core.job import Job

SPREAD_OUT_CANDIDATES = 8  # Before them, the sampler has too little to go by.

Settings = dict[str, float]


class Space:
    """Proposes settings for one algorithm."""

    def __init__(self, job: Job, algorithm: str) -> None:
        used = learner_for(algorithm, job.discrete, job.train.code_path).searched
        self._ranges = {name: span for name, span in job.tune.ranges.items() if name in used}
        self._first = {name: min(max(getattr(job.train, name), r.min), r.max) for name, r in self._ranges.items()}
        self._sobol = SobolEngine(max(1, len(self._ranges)), scramble=True, seed=job.train.seed)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=job.train.seed, n_startup_trials=SPREAD_OUT_CANDIDATES // 2)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._trials: dict[int, optuna.Trial] = {}

    @property
    def exhausted(self) -> bool:
        return bool(self._trials) and all(span.min == span.max for span in self._ranges.values())

    def ask(self, candidate: int) -> Settings:
        if not self._trials:
            self._study.enqueue_trial(self._first)
        elif len(self._trials) < SPREAD_OUT_CANDIDATES:
            point = zip(self._ranges.items(), self._sobol.draw()[0].tolist(), strict=False)
            self._study.enqueue_trial({name: r.min * (r.max / r.min) ** share for (name, r), share in point})
        ranges = {name: FloatDistribution(span.min, span.max, log=True) for name, span in self._ranges.items()}
        self._trials[candidate] = self._study.ask(dict(ranges))
        return self._trials[candidate].params

    def tell(self, candidate: int, score: float) -> None:
        """A diverged candidate's score of minus infinity teaches the sampler to keep away."""
        self._study.tell(self._trials[candidate], score if math.isfinite(score) else -1e300)
