"""Describes and writes the two kinds of kernel: formulas over strided arrays, and the tiles of a matrix product."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from wakeline.compute.native.code import Code, Typed, Vector
from wakeline.compute.native.formulas import FOLDS, FORMULAS, NEUTRAL

OUTER_LOOPS = 3
SIZES = {"float": 4, "double": 8, "i64": 8, "i8": 1, "i16": 2}  # An i8 is a truth value, and an i16 a bfloat16.


class Access(NamedTuple):
    stored: str
    stride: int | None  # Along the vector, in elements: 0, 1, or None for any other.


class Statement(NamedTuple):
    formula: str
    result: int  # Operands are named by their places.
    arguments: tuple[int | None, ...]
    is_stored: bool = True  # Else only later statements of this kernel need it.


class Sweep(NamedTuple):
    """Runs formulas over three outer loops and an inner one. With a `fold`, one formula is folded over a fifth.

    Its arguments are those five counts, then each operand's address and five strides, and then any index with its
    largest value. A fold's first operand is its result, and its second is what that starts from.
    """

    kind: str  # What it computes in.
    width: int
    operands: tuple[Access, ...]
    statements: tuple[Statement, ...]
    fold: str | None = None
    along: bool = False  # The vector lies along the fold, and not along the inner loop.
    indexed: bool = False  # The last operand's place in the last outer loop is looked up.

    def write(self, code: Code) -> None:
        *outer, inner, depth = (code.argument() for _ in range(OUTER_LOOPS + 2))
        given = [[code.argument("ptr"), *(code.argument() for _ in range(OUTER_LOOPS + 2))] for _ in self.operands]
        pointers, *outer_strides, strides, deep_strides = map(list, zip(*given, strict=True))
        index, largest, jump = (code.argument("ptr"), code.argument(), code.argument()) if self.indexed else ("",) * 3
        with ExitStack() as loops:
            for count, own in zip(outer, outer_strides, strict=True):
                turn, pointers = loops.enter_context(code.stepping(count, pointers, own))
            if self.indexed:
                row = code.emit(f"load i64, ptr {code.offset(index, code.times(turn, 8))}")
                row = code.call("umin.i64", "i64", Typed("i64", row), Typed("i64", largest))
                pointers[-1] = code.offset(pointers[-1], code.times(row, jump))
            if self.along:
                with code.stepping(inner, pointers, strides) as (_, at):
                    self._fold_along(code, at, deep_strides, depth)
                return
            start: str | int = 0
            for width in dict.fromkeys((self.width, *[4] * (not self.fold), 1)):
                with self._in_vectors(code, start, inner, width, pointers, strides) as (start, places):
                    self._fold_across(places, deep_strides, depth) if self.fold else self._apply(places)

    @contextmanager
    def _in_vectors(
        self, code: Code, start: str | int, end: str, width: int, pointers: Sequence[str], strides: Sequence[str]
    ) -> Iterator[tuple[str, list["_Place"]]]:
        written = {statement.result for statement in self.statements}
        fixed = {
            number: _Place(code, self.kind, width, access, pointers[number], "0").load()
            for number, access in enumerate(self.operands)
            if access.stride == 0 and number not in written and not self.fold
        }
        with code.loop(start, end, width) as loop:
            places = self._places(code, width, loop.index, pointers, strides)
            yield loop.index, [place._replace(known=fixed.get(number)) for number, place in enumerate(places)]

    def _places(
        self, code: Code, width: int, index: str, pointers: Sequence[str], strides: Sequence[str]
    ) -> list["_Place"]:
        places = []
        for access, pointer, stride in zip(self.operands, pointers, strides, strict=True):
            step = stride if access.stride is None else SIZES[access.stored]
            at = pointer if access.stride == 0 else code.offset(pointer, code.times(index, step))
            places.append(_Place(code, self.kind, width, access, at, stride))
        return places

    def _apply(self, places: list["_Place"]) -> None:
        values: dict[int | None, Vector | None] = {None: None}
        for formula, result, arguments, is_stored in self.statements:
            values |= {own: places[own].load() for own in dict.fromkeys(arguments) if own not in values}  # type: ignore[index]
            value = FORMULAS[formula](*(values[own] for own in arguments))
            values[result] = value = value.cast("uitofp", self.kind) if value.kind == "i1" else value
            if is_stored:
                places[result].store(value)

    def _folded(self, total: Vector, places: Sequence["_Place"]) -> Vector:
        assert self.fold
        formula, _, arguments, _ = self.statements[0]
        first, *rest = (places[own].load() for own in arguments if own is not None)
        if (formula, self.fold) == ("mul", "sum"):
            return first.times_plus(rest[0], total)
        return FOLDS[self.fold](total, FORMULAS[formula](first, *rest))

    def _fold_across(self, places: list["_Place"], strides: Sequence[str], depth: str) -> None:
        code, total = places[0].code, places[1].load()
        with code.loop(0, depth, 1, [total.typed]) as loop:
            deep = [
                x._replace(at=code.offset(x.at, code.times(loop.index, y)))
                for x, y in zip(places, strides, strict=True)
            ]
            loop.next = [self._folded(total := total.named(loop.carried[0].name), deep).name]
        places[0].store(total)

    def _fold_along(self, code: Code, pointers: Sequence[str], strides: Sequence[str], depth: str) -> None:
        assert self.fold
        start: str | int = 0
        total = Vector(code, self.kind, self.width, "").like(NEUTRAL[self.fold])
        for width in (self.width, 1):
            with code.loop(start, depth, width, [total.typed]) as loop:
                total, places = (
                    total.named(loop.carried[0].name),
                    self._places(code, width, loop.index, pointers, strides),
                )
                loop.next = [self._folded(total, places).name]
            start = loop.index
            while total.width > 1:
                total = FOLDS[self.fold](*_halves(total))
        result, first = (_Place(code, self.kind, 1, self.operands[n], pointers[n], "0") for n in range(2))
        result.store(FOLDS[self.fold](total, first.load()))


def _halves(vector: Vector) -> Iterator[Vector]:
    half = vector.width // 2
    return (vector.shuffled(vector, range(start, start + half)) for start in (0, half))


class _Place(NamedTuple):
    """Loads and stores one vector of an operand, and converts between what is stored and what is computed in."""

    code: Code
    kind: str
    width: int
    access: Access
    at: str
    stride: str
    known: Vector | None = None

    def load(self) -> Vector:
        code, stored, vector = self.code, self.access.stored, f"<{self.width} x {self.access.stored}>"
        if self.known:
            return self.known
        if self.access.stride == 1 or self.width == 1:
            name = code.emit(f"load {vector}, ptr {self.at}, align 1")
        elif self.access.stride == 0:
            name = code.spread(code.emit(f"load {stored}, ptr {self.at}"), stored, self.width)
        else:
            name = "poison"
            for lane, pointer in enumerate(self._lanes()):
                scalar = code.emit(f"load {stored}, ptr {pointer}")
                name = code.emit(f"insertelement {vector} {name}, {stored} {scalar}, i32 {lane}")
        value = Vector(code, stored, self.width, name)
        if stored == "i16":
            value = value.cast("zext", "i32").binary("shl", 16).cast("bitcast", "float")
        return _converted(value, self.kind)

    def store(self, value: Vector) -> None:
        code, stored = self.code, self.access.stored
        if stored == "i8":
            value = value.compared("une", 0).cast("zext", "i8")
        elif stored == "i16":  # To the nearest, and of two such to the even one.
            bits = _converted(value, "float").cast("bitcast", "i32")
            rounded = bits.binary("add", 0x7FFF).binary("add", bits.binary("lshr", 16) & 1).binary("lshr", 16)
            value = value.compared("uno", value).choose(0x7FC0, rounded).cast("trunc", "i16")
        value = _converted(value, stored)
        if self.access.stride == 1 or self.width == 1:
            code.lines.append(f"store {value.typed}, ptr {self.at}, align 1")
            return
        for lane, pointer in enumerate(self._lanes()):
            scalar = code.emit(f"extractelement {value.typed}, i32 {lane}")
            code.lines.append(f"store {stored} {scalar}, ptr {pointer}")

    def _lanes(self) -> Iterator[str]:
        pointer = self.at
        for _ in range(self.width):
            yield pointer
            pointer = self.code.offset(pointer, self.stride)


def _converted(value: Vector, kind: str) -> Vector:
    if value.kind == kind:
        return value
    floats = {("float", "double"): "fpext", ("double", "float"): "fptrunc"}
    return value.cast(floats.get((value.kind, kind), "fptosi" if kind == "i64" else "sitofp"), kind)


class Tiles(NamedTuple):
    """Computes `result = start + left @ right` in tiles that stay in registers, for each network and each panel.

    Its arguments are the counts of networks, panels, tiles and terms. For each of the four matrices follow its address,
    its strides in those first three loops, and its strides for a row and for a term. A panel's columns are adjacent.
    """

    rows: int
    vectors: int
    width: int
    rectified: bool

    def write(self, code: Code) -> None:
        *counts, depth = (code.argument() for _ in range(4))
        given = [[code.argument("ptr"), *(code.argument() for _ in range(5))] for _ in range(4)]
        pointers, *strides, row_strides, (*_, left_step, right_step) = map(list, zip(*given, strict=True))
        rows = [[code.times(stride, row) if row else 0 for row in range(self.rows)] for stride in row_strides[:3]]
        vector = Vector(code, "float", self.width, "")

        def loaded(pointer: str) -> list[Vector]:
            return [vector.loaded(code.offset(pointer, 4 * self.width * column)) for column in range(self.vectors)]

        with ExitStack() as loops:
            for count, own in zip(counts, strides, strict=True):
                pointers = loops.enter_context(code.stepping(count, pointers, own))[1]
            result, start, left, right = pointers
            first = [own.typed for row in rows[1] for own in loaded(code.offset(start, row))]
            with code.loop(0, depth, 1, [Typed("ptr", left), Typed("ptr", right), *first]) as loop:
                left, right, *totals = (own.name for own in loop.carried)
                columns, sums = loaded(right), iter(totals)
                loop.next = [code.offset(left, left_step), code.offset(right, right_step)]
                for row in rows[2]:
                    factor = code.emit(f"load float, ptr {code.offset(left, row)}")
                    spread = vector.named(code.spread(factor, "float", self.width))
                    loop.next += [spread.times_plus(column, vector.named(next(sums))).name for column in columns]
            for place, total in enumerate(map(vector.named, totals)):
                row, column = divmod(place, self.vectors)
                pointer = code.offset(code.offset(result, rows[0][row]), 4 * self.width * column)
                (FORMULAS["relu"](total) if self.rectified else total).store(pointer)
