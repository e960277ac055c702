"""Holds the built-in learners, each in a module that is named for its `algorithm`. They need only torch and numpy."""

import importlib

from wakeline.policies.learner import Learner


def built_in(algorithm: str) -> list[type[Learner]]:
    """Returns the learners that the module of this name defines. Some have one for each kind of action."""
    module = importlib.import_module(f"{__name__}.{algorithm}")
    classes = (own for own in vars(module).values() if isinstance(own, type) and own.__module__ == module.__name__)
    return [own for own in classes if issubclass(own, Learner)]
