"""Writes a program as an IEC 61131-3 function block, with only the standard's own types and functions."""

import textwrap
from collections.abc import Iterator, Sequence

from wakeline.exporting.source.program import CONSTANTS, WORK, Program, Statement, number

# SEL(g, a, b) is b where g is true. A REAL that overflows stops some controllers, so EXP's argument is limited.
_FORMS = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Greater": "SEL({0} > {1}, 0.0, 1.0)",
    "Less": "SEL({0} < {1}, 0.0, 1.0)",
    "Neg": "-{0}",
    "Abs": "ABS({0})",
    "Relu": "MAX({0}, 0.0)",
    "Min": "MIN({0}, {1})",
    "Max": "MAX({0}, {1})",
    "Where": "SEL({0} > 0.5, {2}, {1})",
    "Copy": "{0}",
    "Exp": "EXP(LIMIT(-60.0, {0}, 60.0))",
    "Tanh": "1.0 - 2.0 / (EXP(2.0 * LIMIT(-20.0, {0}, 20.0)) + 1.0)",
    "Sigmoid": "1.0 / (1.0 + EXP(LIMIT(-60.0, -{0}, 60.0)))",
    "Round": "DINT_TO_REAL(REAL_TO_DINT(LIMIT(-1.0E4, {0}, 1.0E4)))",
}


def structured_text(program: Program, notes: Sequence[str]) -> dict[str, str]:
    def array(name: str, size: int, values: str = "") -> str:
        return f"    {name} : ARRAY[0..{size - 1}] OF REAL{values};"

    remembers, outputs = "memory" in program.widths, program.outputs
    constants = textwrap.indent(textwrap.fill(", ".join(map(number, program.constants)), 112), " " * 8)
    lines = [
        "(*",
        *(f"    {note}".rstrip() for note in notes),
        "    ACTION is a word of the language, so the action is the output next_action.",
        "*)",
        "FUNCTION_BLOCK WakelinePolicy",
        "VAR_INPUT",
        *(array(name, size) for name, size in program.widths.items() if name != "memory"),
        *["    restart : BOOL;"] * remembers,
        "END_VAR",
        "VAR_OUTPUT",
        array("next_action", outputs["action"].width),
        "    in_range : BOOL;",
        "END_VAR",
        "VAR CONSTANT",
        array(CONSTANTS, len(program.constants), f" := [\n{constants}\n    ]"),
        "END_VAR",
        "VAR",
        *([array("memory", program.widths["memory"])] if remembers else []),
        array(WORK, program.work),
        "    i : DINT;\n    j : DINT;\n    best : DINT;",
        "END_VAR",
        *([f"IF restart THEN {_loop(program.widths['memory'], 'memory[i] := 0.0;')} END_IF;"] if remembers else []),
        *(line for statement in program.statements for line in _lines(statement)),
        _loop(outputs["action"].width, f"next_action[i] := {outputs['action'].at()};"),
        *([_loop(outputs["memory"].width, f"memory[i] := {outputs['memory'].at()};")] if remembers else []),
        f"in_range := {outputs['in_range'].at() + ' > 0.5' if remembers else 'TRUE'};",
        "END_FUNCTION_BLOCK\n",
    ]
    return {"policy.st": "\n".join(lines)}


def _loop(count: int, body: str, index: str = "i") -> str:
    return f"FOR {index} := 0 TO {count - 1} DO {body} END_FOR;"


def _lines(statement: Statement) -> Iterator[str]:
    kind, result, inputs = statement
    if kind == "MatMul":
        vector, matrix = inputs
        term = f"{result.at()} := {result.at()} + {vector.at('j')} * {matrix.at(f'j * {result.width} + i')};"
        yield _loop(result.width, f"\n    {result.at()} := 0.0;\n    {_loop(vector.width, term, 'j')}\n")
    elif kind == "Choose":
        scores, matrix = inputs
        yield "best := 0;"
        yield _loop(scores.width, f"IF {scores.at('j')} > {scores.at('best')} THEN best := j; END_IF;", "j")
        yield _loop(result.width, f"{result.at()} := {matrix.at(f'best * {result.width} + i')};")
    else:
        assignment = f"{result.at()} := {_FORMS[kind].format(*(own.at() for own in inputs))};"
        yield assignment if result.width == 1 else _loop(result.width, assignment)
