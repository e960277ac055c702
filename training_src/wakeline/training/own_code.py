"""Makes a trial of a user's own encoder and learners, so that a fault in them shows before any time or money
is spent.
"""

from wakeline.compute.device import CPU
from wakeline.compute.transition_table import TransitionTable
from wakeline.exporting.policy_files import require_exportable
from wakeline.policies.learner import Config, Member
from wakeline.policies.registry import encoder_for, learner_for, settings_of
from wakeline_core.errors import Refusal, quoted
from wakeline_core.job import Job
from wakeline_core.user_code import blamed

TRIAL_ROWS = 2048  # Enough to meet the last row of an episode.


def require_working_code(job: Job, transitions: TransitionTable, discrete: bool) -> None:
    """Exports the encoder, and makes one update of a population of two with each learner that has a part in it."""
    train, encoder = job.train, encoder_for(job.train, transitions.states)
    if train.encoder:
        require_exportable(encoder, transitions.states)
    config = Config(transitions.states, transitions.actions, discrete, encoder=encoder, settings=settings_of(job))
    for name in dict.fromkeys([train.algorithm, *(name for name in job.algorithms if ":" in name)]):
        with blamed(f"The learner {quoted(name)} fails in its first update"):
            learner = learner_for(name, discrete, train.code_path)(config, [Member(0, 0, 1)] * 2, 0, CPU)
            loss, metrics = learner.losses(transitions.sample(TRIAL_ROWS, learner.generator), learner.generator)
            if not metrics or {own.shape for own in (loss, *metrics.values())} != {(learner.size,)}:
                raise Refusal(
                    f"The losses method of {quoted(name)} must return a loss and a dict of one metric or more, each of "
                    "the shape [members]. Average over the batch alone, as with .mean(1)."
                )
            if not loss.isfinite().all():
                raise Refusal(
                    f"The loss of {quoted(name)} is not finite in its first update. If it uses batch.next_action, "
                    "that is NaN where the log has none: replace those rows before any arithmetic, with torch.where."
                )
            learner.update(transitions)
