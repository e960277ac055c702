"""Writes one kernel in LLVM's language: its loops, and arithmetic on vectors with Python's own operators."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Number: TypeAlias = "Vector | float"
_SHORT_NAMES = {"float": "f32", "double": "f64"}


class Typed(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@dataclass
class Loop:
    index: str
    carried: list[Typed]  # Within the loop, and after it.
    next: list[str] = field(default_factory=list)  # Its body sets these, one for each that is carried.


class Code:
    """A kernel takes one pointer, to 64-bit arguments."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declared: set[str] = set()
        self._block, self._names, self._arguments = "entry", 0, 0

    def text(self, name: str) -> str:
        return "\n".join(
            [
                *sorted(self.declared),
                f"define void @{name}(ptr noalias %all) nounwind {{",
                "entry:",
                *self.lines,
                "ret void }",
            ]
        )

    def emit(self, instruction: str) -> str:
        self.lines.append(f"{(name := self._name('%v'))} = {instruction}")
        return name

    def argument(self, kind: str = "i64") -> str:
        """Loads the next argument."""
        self._arguments += 1
        return self.emit(f"load {kind}, ptr {self.offset('%all', 8 * self._arguments - 8)}")

    def offset(self, pointer: str, size: str | int) -> str:
        return self.emit(f"getelementptr i8, ptr {pointer}, i64 {size}") if size else pointer

    def times(self, a: str, b: str | int) -> str:
        return self.emit(f"mul i64 {a}, {b}")

    def call(self, intrinsic: str, result: str, *arguments: Typed) -> str:
        self.declared.add(f"declare {result} @llvm.{intrinsic}({', '.join(own.type for own in arguments)})")
        return self.emit(f"call {result} @llvm.{intrinsic}({', '.join(map(str, arguments))})")

    @contextmanager
    def loop(self, start: str | int, end: str, step: int = 1, carried: Sequence[Typed] = ()) -> Iterator[Loop]:
        """Goes on while a whole step fits before `end`."""
        before, (head, body, after) = self._block, (self._name("b") for _ in range(3))
        loop = Loop(self._name("%v"), [Typed(own.type, self._name("%v")) for own in carried])
        self.lines += [f"br label %{head}", f"{head}:"]
        place, following = len(self.lines), self.emit(f"add nsw i64 {loop.index}, {step}")
        fits = self.emit(f"icmp sle i64 {following}, {end}")
        self.lines += [f"br i1 {fits}, label %{body}, label %{after}", f"{body}:"]
        self._block = body
        yield loop
        joined = [Typed("i64", loop.index), *loop.carried], [start, *(own.name for own in carried)]
        self.lines[place:place] = [
            f"{own.name} = phi {own.type} [{first}, %{before}], [{later}, %{self._block}]"
            for own, first, later in zip(*joined, [following, *loop.next], strict=True)
        ]
        self.lines += [f"br label %{head}", f"{after}:"]
        self._block = after

    @contextmanager
    def stepping(self, count: str, pointers: Sequence[str], strides: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Gives the index and the pointers, each of which moves on by its stride at every turn."""
        with self.loop(0, count, 1, [Typed("ptr", own) for own in pointers]) as loop:
            yield loop.index, [own.name for own in loop.carried]
            loop.next = [self.offset(own.name, stride) for own, stride in zip(loop.carried, strides, strict=True)]

    def spread(self, scalar: str, kind: str, width: int) -> str:
        one = self.emit(f"insertelement <{width} x {kind}> poison, {kind} {scalar}, i32 0")
        vector = f"<{width} x {kind}>"
        return self.emit(f"shufflevector {vector} {one}, {vector} poison, <{width} x i32> zeroinitializer")

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"


@dataclass(frozen=True)
class Vector:
    """Its `kind` is float or double; i1 for the result of a comparison; or an integer type, for work on bits."""

    code: Code
    kind: str
    width: int
    name: str

    @property
    def typed(self) -> Typed:
        return Typed(f"<{self.width} x {self.kind}>", self.name)

    def like(self, value: Number) -> "Vector":
        if isinstance(value, Vector):
            return value
        if self.kind == "float":  # LLVM spells a float as the double of the same value.
            (value,) = struct.unpack("f", struct.pack("f", value))
        spelled = f"0x{struct.pack('>d', value).hex()}" if self.kind in _SHORT_NAMES else int(value)
        return self.named(f"splat ({self.kind} {spelled})")

    def named(self, name: str, kind: str | None = None) -> "Vector":
        return Vector(self.code, kind or self.kind, self.width, name)

    def loaded(self, pointer: str) -> "Vector":
        return self.named(self.code.emit(f"load {self.typed.type}, ptr {pointer}, align 4"))

    def store(self, pointer: str) -> None:
        self.code.lines.append(f"store {self.typed}, ptr {pointer}, align 4")

    def shuffled(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """The other's lanes are counted on from this one's."""
        picked = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return Vector(
            self.code, self.kind, len(lanes), self.code.emit(f"shufflevector {self.typed}, {other.typed}, {picked}")
        )

    def binary(self, instruction: str, other: Number, kind: str | None = None) -> "Vector":
        return self.named(self.code.emit(f"{instruction} {self.typed}, {self.like(other).name}"), kind)

    def cast(self, instruction: str, kind: str) -> "Vector":
        return self.named(self.code.emit(f"{instruction} {self.typed} to <{self.width} x {kind}>"), kind)

    def intrinsic(self, name: str, *others: Number) -> "Vector":
        arguments = (own.typed for own in (self, *map(self.like, others)))
        return self.named(self.code.call(f"{name}.v{self.width}{_SHORT_NAMES[self.kind]}", self.typed.type, *arguments))

    def choose(self, yes: Number, no: Number) -> "Vector":
        """One of the two has to be a vector."""
        model = yes if isinstance(yes, Vector) else no
        assert isinstance(model, Vector)
        return model.named(self.code.emit(f"select {self.typed}, {model.like(yes).typed}, {model.like(no).typed}"))

    def times_plus(self, factor: Number, term: Number) -> "Vector":
        return self.intrinsic("fmuladd", factor, term)

    def compared(self, relation: str, other: Number) -> "Vector":
        return self.binary(f"fcmp {relation}", other, "i1")

    def __add__(self, other: Number) -> "Vector":
        return self.binary("fadd", other)

    def __sub__(self, other: Number) -> "Vector":
        return self.binary("fsub", other)

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __mul__(self, other: Number) -> "Vector":
        return self.binary("fmul", other)

    def __truediv__(self, other: Number) -> "Vector":
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    def __neg__(self) -> "Vector":
        return self * -1.0

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs")

    def __lt__(self, other: Number) -> "Vector":
        return self.compared("olt", other)

    def __gt__(self, other: Number) -> "Vector":
        return self.compared("ogt", other)

    def __le__(self, other: Number) -> "Vector":
        return self.compared("ole", other)

    def __ge__(self, other: Number) -> "Vector":
        return self.compared("oge", other)

    def __and__(self, other: Number) -> "Vector":
        return self.binary("and", other)

    def __or__(self, other: Number) -> "Vector":
        return self.binary("or", other)

    __radd__, __rmul__ = __add__, __mul__
