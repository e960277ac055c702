"""Holds one step of a policy file, as loops over arrays of numbers that any language can spell."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Each gives one element from its inputs' elements. A truth value is 1 or 0.
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Greater", "Less", "Neg", "Abs", "Relu", "Tanh", "Exp", "Round"}
ELEMENTWISE |= {"Min", "Max", "Where", "Sigmoid", "Copy"}
CONSTANTS, WORK = "k", "t"


class Span(NamedTuple):
    """Holds a stretch of an array. One of width 1 serves for every element."""

    array: str
    start: int
    width: int

    def part(self, start: int, end: int) -> "Span":
        return Span(self.array, self.start + start, end - start)

    def at(self, index: str = "i") -> str:
        return f"{self.array}[{self.start}]" if self.width == 1 else f"{self.array}[{self.start} + {index}]"


class Statement(NamedTuple):
    """Its `kind` is elementwise; or MatMul, of a vector and a matrix; or Choose, a matrix's row for the
    highest score.
    """

    kind: str
    result: Span
    inputs: list[Span]


@dataclass
class Program:
    widths: dict[str, int]  # Of the inputs.
    constants: list[float] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    outputs: dict[str, Span] = field(default_factory=dict)
    work: int = 0

    def emit(self, kind: str, width: int, *inputs: Span) -> Span:
        result = self.reserve(width)
        self.statements.append(Statement(kind, result, list(inputs)))
        return result

    def reserve(self, width: int) -> Span:
        self.work += width
        return Span(WORK, self.work - width, width)

    def constant(self, values: np.ndarray) -> Span:
        self.constants += values.astype(float).ravel().tolist()
        return Span(CONSTANTS, len(self.constants) - values.size, values.size)


def commented(text: str) -> str:
    """Returns a user's text, with nothing left that could end a comment or start a directive in either language."""
    return re.sub(r"[^A-Za-z0-9 _.,:%=+\[\]-]", "_", text)[:200]


def number(value: float) -> str:
    return f"{np.clip(value, -3e38, 3e38):.8E}"
