"""Goes from a job's `algorithm`, `settings` and `encoder` to the classes that they name, built in or a user's own."""

import inspect
from dataclasses import fields, is_dataclass
from typing import Any

import pydantic

from wakeline.compute.encoder import Encoder
from wakeline.compute.recurrent import History, RecurrentEncoder
from wakeline.policies.learner import Learner
from wakeline.policies.learners import built_in
from wakeline.policies.own_encoder import OwnEncoder
from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.job.spec import Job, TrainSpec
from wakeline_core.user_code import own_module, source_digest

KEY = "[train] algorithm"


def learners_named(algorithm: str, folder: str | None) -> list[type[Learner]]:
    """Returns one class for each kind of action, or one for both. A user's module is looked for in `folder`."""
    if ":" not in algorithm:
        return built_in(algorithm)
    module, name = own_module(algorithm, folder, KEY), algorithm.rpartition(":")[2]
    if not hasattr(module, name):
        raise Refusal(f"{KEY} names {quoted(name)}, which its module lacks. {suggestion(name, dir(module))}")
    learner = getattr(module, name)
    if not (isinstance(learner, type) and issubclass(learner, Learner)) or inspect.isabstract(learner):
        raise Refusal(f"{KEY} is {quoted(algorithm)}. Make that a subclass of wakeline.Learner, with a losses method.")
    if not is_dataclass(learner.Settings):
        raise Refusal(f"The Settings of {quoted(algorithm)} are no dataclass. Put @dataclass above that class.")
    return [learner]


def learner_for(algorithm: str, discrete: bool, folder: str | None) -> type[Learner]:
    kind = "discrete" if discrete else "continuous"
    for learner in learners_named(algorithm, folder):
        if kind in learner.action_kinds:
            return learner
    raise Refusal(f"{quoted(algorithm)} takes no {kind} actions. Choose another {KEY}, or add to its action_kinds.")


def described_settings(learner: type[Learner]) -> list[str]:
    """Returns a line for each of its own settings, with the default and the description."""
    return [f"{own.name} = {own.default}: {own.metadata.get('description', '')}" for own in fields(learner.Settings)]


def settings_of(job: Job) -> dict[str, Any]:
    """Returns what the job sets of its learners' own settings, from `[train]` and from `[train.settings]`."""
    train, names = job.train, dict.fromkeys([job.train.algorithm, *job.algorithms])
    learners = [learner for name in names for learner in learners_named(name, train.code_path)]
    given, checked = train.model_dump(exclude_unset=True) | train.settings, dict[str, Any]()
    for learner in learners:
        own = {field.name: given[field.name] for field in fields(learner.Settings) if field.name in given}
        try:
            settings = pydantic.TypeAdapter(learner.Settings).validate_python(own)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = "".join(f" {part}" for part in problem["loc"])
            raise Refusal(f"[train.settings]{place} does not suit {learner.__name__}: {problem['msg']}.") from None
        checked |= {name: getattr(settings, name) for name in own}
    if unknown := sorted(set(train.settings) - set(checked)):
        known = " ".join(line for line in dict.fromkeys(line for own in learners for line in described_settings(own)))
        raise Refusal(f"[train.settings] has {listed(unknown)}, which no learner of this job has. {known}".strip())
    return checked


def encoder_for(train: TrainSpec, states: int, history: tuple[int, int, int, int] | None = None) -> Encoder:
    """`history` is the layout of a simulator's state, which a recurrent network needs."""
    if train.encoder:
        return OwnEncoder(train.encoder, train.code_path, states, source_digest(train.encoder, train.code_path))
    if train.network == "recurrent" and history:
        return RecurrentEncoder(History(*history), train.hidden_units)
    return Encoder()
