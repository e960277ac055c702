"""Parses a reward or a condition, written over columns. It is walked here, never evaluated by Python."""

import ast
import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from wakeline.logs.formats.table import Column, Kind
from wakeline_core.errors import Refusal, quoted
from wakeline_core.names import spelling

_LONGEST = 2000  # Characters, so that parsing cannot exhaust the stack.
# What a word processor makes of spaces and signs.
_PASTED = str.maketrans(
    dict.fromkeys("\u00a0\u2009\u202f\u200b\ufeff", " ")
    | dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u00d7\u00b7", "*")
    | {"\u00b2": "**2", "\u2264": "<=", "\u2265": ">="}
)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "min": np.minimum,
    "max": np.maximum,
}

# A column's [rows, elements]; if asked, as they are in each row's next row.
Lookup = Callable[[Column, bool], np.ndarray]
Formula = Callable[[Lookup], Any]
Compute = Callable[..., Any]  # Applies one of NumPy's functions to values, and gives numbers.


def with_numpy(function: Callable[..., Any], *values: Any) -> np.ndarray:
    return np.asarray(function(*values), np.float64)


class Expression:
    """Holds the value of the `[logs]` key `key`. `columns` are the ones it reads, and calling it gives [rows]."""

    def __init__(
        self,
        key: str,
        text: str,
        known_columns: list[str],
        lone_kind: Kind = Kind.NUMBER,
        compute: Compute = with_numpy,
    ) -> None:
        self.key, self.text, self._compute = key, text, compute
        self.columns: list[Column] = []
        self.reads: list[tuple[Column, bool]] = []  # With whether each is in `next(...)`.
        self.looks_ahead = False
        self._aliases: dict[str, str] = {}
        self.is_column = bool(spelling(text, known_columns)) or text.isidentifier()
        if self.is_column:
            self.formula = self._column(Column(text, lone_kind), None, ahead=False)
            return
        if len(text) > _LONGEST:
            raise self._refusal(f"is longer than {_LONGEST} characters")
        try:
            source = re.sub(r"`([^`]+)`", self._alias, " ".join(text.splitlines()).strip())
            source = re.sub(r"""(['"]).*?\1|.""", lambda m: m[0] if m[1] else m[0].translate(_PASTED), source).strip()
            self.formula = self._compile(ast.parse(source, mode="eval").body, ahead=False)
        except (SyntaxError, ValueError, RecursionError, OverflowError, MemoryError):
            if odd := re.search(r"[^\w\x20-\x7e\n]", re.sub("`[^`]+`", "", text).translate(_PASTED)):
                raise self._refusal(f"holds the sign {unicodedata.name(odd[0], repr(odd[0]))}") from None
            raise self._refusal("is neither a column of the log nor an expression") from None

    def __call__(self, lookup: Lookup, rows: int) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):  # The caller deals with rows that are not finite.
                return np.broadcast_to(self.formula(lookup), rows)
        except RecursionError:
            raise self._refusal("is nested too deeply") from None

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"_quoted_{len(self._aliases)}"
        self._aliases[alias] = match[1]
        return alias

    def _compile(self, node: ast.expr, ahead: bool) -> Formula:
        def apply(function: Callable[..., Any], *operands: ast.expr) -> Formula:
            formulas = [self._compile(operand, ahead) for operand in operands]
            return lambda lookup: self._compute(function, *(formula(lookup) for formula in formulas))

        match node:
            case ast.Constant(value=int() | float() as value):
                number = np.float64(value)
                return lambda _: number
            case ast.Name(id=name):
                return self._column(Column(self._aliases.get(name, name), Kind.NUMBER), None, ahead)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=int() as element)):
                return self._column(Column(self._aliases.get(name, name), Kind.NUMBER), element, ahead)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=op, values=values):
                parts, join = [self._compile(value, ahead) for value in values], _OPERATORS[type(op)]
                both = functools.partial(self._compute, join)
                return lambda lookup: functools.reduce(both, (part(lookup) for part in parts))
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return apply(np.where, test, body, otherwise)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._comparison(left, op, right, ahead) or apply(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=rights):
                pairs = zip([left, *rights], ops, rights, strict=False)
                return self._compile(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in pairs]), ahead)
            case ast.Call(func=ast.Name(id="next"), args=[operand], keywords=[]) if self.key == "reward" and not ahead:
                self.looks_ahead = True
                return self._compile(operand, ahead=True)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                if len(args) == _FUNCTIONS[name].nin:
                    return apply(_FUNCTIONS[name], *args)
        raise self._not_allowed(node)

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr, ahead: bool) -> Formula | None:
        """Builds a comparison with text, or with several values. None for a plain one of numbers."""
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List) and right.elts:
            any_of = ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [item]) for item in right.elts])
            return self._compile(any_of if isinstance(op, ast.In) else ast.UnaryOp(ast.Not(), any_of), ahead)
        match left, op, right:
            case ast.Name(id=name), ast.Eq() | ast.NotEq(), ast.Constant(value=str() as text):
                place = self._column(Column(self._aliases.get(name, name), Kind.MATCH, (text,)), None, ahead)
                return lambda lookup: self._compute(_OPERATORS[type(op)], place(lookup), 0)
        if type(op) not in _OPERATORS:
            raise self._not_allowed(ast.Compare(left, [op], [right]))
        return None

    def _column(self, column: Column, element: int | None, ahead: bool) -> Formula:
        self.columns.append(column)
        self.reads.append((column, ahead))
        return lambda lookup: self._element(column.name, element, lookup(column, ahead))

    def _element(self, name: str, element: int | None, values: np.ndarray) -> np.ndarray:
        width = values.shape[1]
        if width != 1 if element is None else element >= width:
            raise self._refusal(f"needs one element of {quoted(name)}, from [0] to [{width - 1}]")
        return values[:, element or 0]

    def _not_allowed(self, node: ast.expr) -> Refusal:
        return self._refusal(f"uses {quoted(ast.unparse(node))}, which is not allowed")

    def _refusal(self, problem: str) -> Refusal:
        where = "The limit" if self.key == "limit" else f"[logs] {self.key}"
        return Refusal(
            f"{where}, {quoted(self.text)}, {problem}. Give a column, or use columns, numbers, + - * / **, "
            f"comparisons, and, or, not, {', '.join(_FUNCTIONS)}, and in a reward next(column). "
            "Put names with spaces in `backticks`."
        )
