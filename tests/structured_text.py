"""Runs a Structured Text function block by walking what blark parses. It knows only what the standard defines."""

import math
import operator
import re

import numpy as np
from blark.parse import parse_source_code

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
    "AND": operator.and_,
    "OR": operator.or_,
}
FUNCTIONS = {"ABS": abs, "MIN": min, "MAX": max, "EXP": math.exp, "REAL_TO_DINT": round, "DINT_TO_REAL": float}
FUNCTIONS |= {"SEL": lambda g, a, b: b if g else a, "LIMIT": lambda low, x, high: min(max(x, low), high)}


class FunctionBlock:
    def __init__(self, text):
        # The parser takes minutes over a long list, so it gets the first three numbers, and the rest are checked here.
        start, listed, end = re.fullmatch(r"(.*:= \[)(.*?)(\];.*)", text, re.DOTALL).groups()
        numbers = [part.strip() for part in listed.split(",")]
        assert all(re.fullmatch(r"-?\d\.\d+E[-+]\d+", part) for part in numbers)
        (self._block,), self.variables = parse_source_code(start + ", ".join(numbers[:3]) + end).transform().items, {}
        for item in (item for section in self._block.declarations for item in section.items):
            name, ranges = str(item.variables[0].variable.name), getattr(item.init.spec, "subranges", None)
            self.variables[name] = np.zeros(int(ranges[0].stop.value) + 1, np.float32) if ranges else 0
            if ranges and item.init.value:
                self.variables[name][:] = np.array(numbers, float)

    def __call__(self, **inputs):
        for name, values in inputs.items():
            self.variables[name][:] = values
        with np.errstate(all="ignore"):
            self._run(self._block.body)
        return self.variables

    def _run(self, statements):
        for node in statements.statements:
            kind = type(node).__name__
            if kind == "ForStatement":
                for count in range(self._value(node.from_), self._value(node.to) + 1):
                    self.variables[self._declared(node.control)] = count
                    self._run(node.statements)
            elif kind == "IfStatement":
                if self._value(node.if_expression):
                    self._run(node.statements)
                elif node.else_clause:
                    self._run(node.else_clause.statements)
            elif kind == "WhileStatement":
                while self._value(node.expression):
                    self._run(node.statements)
            else:
                holder, key = self._place(*node.variables)
                holder[key] = self._value(node.expression)

    def _declared(self, node):
        assert str(node.name) in self.variables
        return str(node.name)

    def _place(self, node):
        if type(node).__name__ == "SimpleVariable":
            return self.variables, self._declared(node)
        index = self._value(*node.elements[0].subscripts)
        assert index >= 0
        return self.variables[self._declared(node.name)], index

    def _value(self, node):
        match type(node).__name__:
            case "Real" | "Integer" as kind:
                return (np.float32 if kind == "Real" else int)(str(node.value))
            case "Boolean":
                return str(node.value) == "TRUE"
            case "ParenthesizedExpression":
                return self._value(node.expr)
            case "UnaryOperation":
                return (operator.not_ if node.op == "NOT" else operator.neg)(self._value(node.expr))
            case "BinaryOperation":
                return OPERATORS[str(node.op)](self._value(node.left), self._value(node.right))
            case "FunctionCall":
                return FUNCTIONS[str(node.name.name)](*(self._value(own.value) for own in node.parameters))
        return operator.getitem(*self._place(node))
