"""A reward written as arithmetic over columns. It is walked here, never evaluated by Python."""

import ast
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wakeline_core.errors import Refusal, quoted

_LONGEST = 2000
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

Columns = Mapping[str, np.ndarray]
Formula = Callable[[Columns], Any]


class Expression:
    """`columns` are the ones it reads; calling it with their [rows, elements] arrays gives [rows]."""

    def __init__(self, text: str, known_columns: list[str]) -> None:
        self.text = text
        self.columns: list[str] = []
        self._aliases: dict[str, str] = {}
        if text in known_columns:
            self._formula = self._column(text, None)
            return
        if len(text) > _LONGEST:
            raise self._refusal(f"is longer than {_LONGEST} characters")
        try:
            source = re.sub(r"`([^`]+)`", self._alias, " ".join(text.splitlines()).strip())
            self._formula = self._compile(ast.parse(source, mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, OverflowError):
            raise self._refusal("is neither a column of the log nor an expression") from None

    def __call__(self, columns: Columns, rows: int) -> np.ndarray:
        with np.errstate(all="ignore"):  # The caller names the first row that is not finite.
            return np.broadcast_to(self._formula(columns), rows)

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"_quoted_{len(self._aliases)}"
        self._aliases[alias] = match[1]
        return alias

    def _compile(self, node: ast.expr) -> Formula:
        match node:
            case ast.Constant(value=int() | float() as value):
                number = np.float64(value)
                return lambda _: number
            case ast.Name(id=name):
                return self._column(self._aliases.get(name, name), None)
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=int() as element)):
                return self._column(self._aliases.get(name, name), element)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], [operand])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], [left, right])
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], [left, right])
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                if len(args) == _FUNCTIONS[name].nin:
                    return self._apply(_FUNCTIONS[name], args)
        raise self._refusal(f"uses {quoted(ast.unparse(node))}, which is not allowed")

    def _apply(self, function: Callable[..., Any], operands: list[ast.expr]) -> Formula:
        formulas = [self._compile(operand) for operand in operands]
        return lambda columns: np.asarray(function(*(formula(columns) for formula in formulas)), np.float64)

    def _column(self, name: str, element: int | None) -> Formula:
        self.columns.append(name)
        return functools.partial(self._element, name, element)

    def _element(self, name: str, element: int | None, columns: Columns) -> np.ndarray:
        width = columns[name].shape[1]
        if width != 1 if element is None else element >= width:
            raise self._refusal(f"needs one element of {quoted(name)}, from [0] to [{width - 1}]")
        return columns[name][:, element or 0]

    def _refusal(self, problem: str) -> Refusal:
        return Refusal(
            f"The reward {quoted(self.text)} {problem}. A reward is a column, or uses columns, numbers, "
            f"+ - * / **, comparisons and {', '.join(_FUNCTIONS)}. Put names with spaces in `backticks`."
        )
