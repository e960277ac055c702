"""Holds a run's closing job: the search with the tuner's winners among its candidates, or a comparison of one model
alone.

Either way, the policy is held against the logged controller and the serving policy, on fresh episodes.
"""

import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from wakeline.commands.dispatch import judged
from wakeline.exporting.driving import FileDriver
from wakeline.exporting.reading import from_archive, read_policy, require_same_columns
from wakeline.training.candidates import EARLIER, LAW_TIERS
from wakeline.training.inputs import Inputs, announce
from wakeline.training.judging import versus_serving
from wakeline_core.errors import Refusal
from wakeline_core.policy import Policy
from wakeline_core.result import RESULT_FILE, Candidate, Finding, Result, candidate_file


class Winner:
    def __init__(self, folder: Path) -> None:
        self._file, self.content = read_policy(folder)
        self.policy = Policy(self.content)
        self.result = Result.model_validate_json(from_archive(self._file, RESULT_FILE))

    def entrants(self) -> list[tuple[Candidate, bytes]]:
        """Returns what it learned. The closing job retunes the laws itself, and has the warm start's file."""
        with tarfile.open(self._file) as archive:
            names = {PurePosixPath(name).name for name in archive.getnames()}
        return [
            (own, self.content if own.picked else from_archive(self._file, candidate_file(own.id)))
            for own in self.result.candidates
            if (own.picked and own.algorithm not in (*LAW_TIERS, EARLIER)) or candidate_file(own.id) in names
        ]


def search_with(inputs: Inputs, winners: Sequence[Winner], out: Path, started: float, checkpoints: Path) -> Result:
    from wakeline.search.tuning import tune_on

    entrants, findings = [], inputs.log.audit.findings
    for winner in winners:
        try:
            require_same_columns(winner.policy.info, inputs.log.dataset, "of a trial")
        except Refusal as refusal:
            findings.append(Finding(severity="warning", message=str(refusal), kind="logs_changed"))
            continue
        entrants.append(winner.entrants())
    findings += _changed_logs(inputs, winners[0].result)
    return tune_on(replace(inputs, entrants=entrants), out, started, checkpoints=checkpoints)


def compare(inputs: Inputs, winner: Winner, out: Path) -> Result:
    """Write the winner's policy to `out`, with its result and report made anew."""
    announce(inputs)
    verdict = judged(inputs, FileDriver(winner.policy.model, inputs.log.dataset), winner.content)
    result = winner.result.model_copy(update={"versus_serving": versus_serving(inputs, verdict)})
    if result.provenance and (changed := _changed_logs(inputs, result)):
        result.provenance.compared_on = inputs.log.dataset.sources
        result.findings += changed
    return verdict.write(out, result)


def _changed_logs(inputs: Inputs, earlier: Result) -> list[Finding]:
    if not (inputs.job.has_logs and earlier.provenance and earlier.provenance.logs != inputs.log.dataset.sources):
        return []
    message = "Some logs were rewritten or removed during the run. The verdicts rest on them as they are now."
    return [Finding(severity="warning", message=message, kind="logs_changed")]
