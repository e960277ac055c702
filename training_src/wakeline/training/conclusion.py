"""Goes from the candidates to a verdict on one of them, and the run's files."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wakeline.control.laws import Law, PidLaw
from wakeline.exporting.candidate import Laws, PolicyFile
from wakeline.judge.evidence import Evidence
from wakeline.judge.interval import USUAL_LEVEL, Assessment
from wakeline.judge.tunings import add_tuning
from wakeline.judge.verdict import judge
from wakeline.training.candidates import EARLIER, CandidateState, exported, pick
from wakeline.training.inputs import Inputs
from wakeline.training.judging import Judged, judged_on, versus_serving
from wakeline.training.problem import Problem
from wakeline.training.results import training_result
from wakeline_core.result import FAVOURITE_FILE, Candidate, Favourite, Finding, Judgement, Loop, Result

logger = logging.getLogger(__name__)


@dataclass
class JudgedCandidate:
    outcome: CandidateState
    verdict: Judged
    assessment: Assessment

    @property
    def judgement(self) -> Judgement:
        return self.verdict.judgement


class Conclusion:
    def __init__(
        self, inputs: Inputs, problem: Problem, outcomes: Sequence[CandidateState], evidence: Evidence
    ) -> None:
        self.inputs, self.problem, self.outcomes, self.evidence = inputs, problem, list(outcomes), evidence
        self._judged: dict[int, JudgedCandidate] = {}
        if inputs.model and (file := inputs.model.as_candidate(inputs.log.dataset)):
            self.enter(CandidateState(self.new(EARLIER), PolicyFile(file)))
        for trial in inputs.entrants:
            self._enter_trial(trial)
        if not problem.rates:
            assert problem.simulation.backtest
            message = f"No model of the plant passed its backtest: {problem.simulation.backtest.text}."
            message += " So no candidate was ranked or refined, and none has an estimated return."
            inputs.log.audit.findings.append(Finding(severity="warning", message=message, kind="failed_backtest"))

    def _enter_trial(self, policies: Sequence[tuple[Candidate, bytes]]) -> None:
        """A parent comes before what was refined from it."""
        numbers: dict[int, int] = {}
        for candidate, file in policies:
            if (parent := candidate.refined_from) is not None and parent not in numbers:
                numbers[parent] = self.new("").id  # Its record alone, so that the child stays known as refined.
                self.outcomes.append(CandidateState(self.new(candidate.algorithm)))
            own = {"from_tuner": True, "refined_from": None if parent is None else numbers[parent]}
            entered = self.enter(CandidateState(candidate.model_copy(update=own), PolicyFile(file)))
            numbers[candidate.id] = entered.candidate.id

    def enter(self, state: CandidateState) -> CandidateState:
        """A policy from outside this search gets a number, and a rating in its model."""
        assert state.policy
        own = {"id": self.new("").id, "picked": False, "curve": [], "estimated_return": None, "started_from": None}
        entered = CandidateState(state.candidate.model_copy(update=own), state.policy)
        self.outcomes.append(self.problem.rated(entered, state.policy.driver(self.inputs.log)))
        return self.outcomes[-1]

    def new(self, algorithm: str) -> Candidate:
        number = 1 + max((outcome.candidate.id for outcome in self.outcomes), default=-1)
        return Candidate(id=number, algorithm=algorithm, settings={}, status="trained", updates=0)

    def pick(self, outcomes: Sequence[CandidateState]) -> CandidateState:
        problem = self.problem
        return pick(self.inputs.job.tune.objective, outcomes, problem.simulation.logged_return, problem.resolution)

    def judge(self, outcome: CandidateState, level: float = USUAL_LEVEL) -> JudgedCandidate:
        """What is judged is the file itself."""
        known = self._judged.get(outcome.candidate.id)
        if known and known.judgement.yardstick.level == level:
            return known
        policy = exported(outcome, self.inputs.log, self.inputs.job.logs)
        driver = PolicyFile(policy).driver(self.inputs.log)
        assessment = known.assessment if known else None
        judged = JudgedCandidate(
            outcome, *judged_on(self.evidence, driver, policy, level, assessment, self._plain_laws(outcome))
        )
        self._judged[outcome.candidate.id] = judged
        return judged

    def verdict_on_settings(self, outcome: CandidateState, level: float) -> Judgement:
        """Settings are typed in, so no file has to be written to judge them."""
        assert outcome.policy
        if outcome.candidate.id in self._judged:
            return self.judge(outcome, level).judgement
        driver, laws = outcome.policy.driver(self.inputs.log), self._plain_laws(outcome)
        return judge(self.evidence, driver, level, None, laws)[0]

    def _plain_laws(self, outcome: CandidateState) -> list[Law]:
        """A policy acts in every row. One with a trim, or with no memory, is not the law that it is built on."""
        if not isinstance(policy := outcome.policy, Laws) or policy.controller.trim or not self.inputs.job.has_memory:
            return []
        return [replace(law, scan=1) if isinstance(law, PidLaw) else law for law in policy.laws]

    def write_the_pick(self, out: Path) -> Result:
        """Judges and writes the pick, for `train`, which exports what it was asked to train."""
        judged = self.judge(self.pick(self.outcomes))
        if judged.judgement.verdict != "better":
            state = "is worse than the logged controller" if judged.judgement.verdict == "worse" else "is not proven"
            state = "could not be judged" if judged.judgement.gain is None else state
            logger.warning(
                "Warning: the exported policy %s, and may harm the plant. wakeline tune falls back on a copy of the "
                "logged controller in such a case.",
                state,
            )
        return self.write(out, judged, self.result(judged, self.loops()))

    def result(self, judged: JudgedCandidate, loops: list[Loop]) -> Result:
        inputs, evidence = self.inputs, self.evidence
        result = training_result(
            inputs, self.outcomes, judged.outcome, judged.judgement, evidence, judged.verdict.policy
        )
        return result.model_copy(update={"loops": loops})

    def loops(self) -> list[Loop]:
        """Returns each with its logged tuning alone."""
        loops = [loop.model_copy(deep=True) for loop in self.inputs.log.audit.loops]
        add_tuning(loops, self.evidence, "logged", self.inputs.log.dataset.control.laws, None)
        return loops

    def write(
        self, out: Path, judged: JudgedCandidate, result: Result, favourite: JudgedCandidate | None = None
    ) -> Result:
        """A `favourite` that was passed over is written beside the policy."""
        if favourite:
            result.favourite = Favourite(**dict(favourite.judgement), candidate=favourite.outcome.candidate.id)
        result.versus_serving = versus_serving(self.inputs, judged.verdict)
        others = {FAVOURITE_FILE: favourite.verdict.policy} if favourite else {}
        return replace(judged.verdict, files=others).write(out, result)
