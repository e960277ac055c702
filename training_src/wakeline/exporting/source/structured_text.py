"""Writes a program as an IEC 61131-3 function block, with only the standard's own types and functions."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from wakeline.exporting.source.program import CONSTANTS, WORK, Program, Span, Statement, number
from wakeline.exporting.source.vectors import FIRST_FEW, Vectors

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
TOLERANCE = 1e-3  # Of an action's size. A controller's EXP differs from another's in its last digits.
_NOTES = (
    "ACTION is a word of the language, so the action is the output next_action. Use it only while in_range is TRUE.",
    f"The first call also runs {FIRST_FEW} test vectors. If one fails, self_test_passed and in_range stay FALSE.",
)


def structured_text(program: Program, notes: Sequence[str], vectors: Vectors) -> dict[str, str]:
    """At its first call the block runs some test vectors, so that a compiler's fault cannot pass for control."""
    widths, (action, memory) = program.widths, (program.outputs.get(name) for name in ("action", "memory"))
    assert action
    tests = np.hstack(vectors)[:FIRST_FEW]
    table, scale = program.constant(tests), np.abs(vectors.action).max(axis=0) + np.ptp(vectors.action, axis=0)
    tolerance = program.constant(TOLERANCE * scale + 1e-30)
    inputs = {name: Span(f"given_{name}", 0, width) for name, width in widths.items() if name != "memory"}
    starts = dict(zip([*inputs, "action"], itertools.accumulate([0, *(x.width for x in inputs.values())]), strict=True))

    def tested(start: int) -> str:
        return f"{CONSTANTS}[{table.start + start} + turn * {tests.shape[1]} + i]"

    def renamed(span: Span) -> Span:
        return span._replace(array=inputs[span.array].array) if span.array in inputs else span

    flag, forget = program.outputs["in_range"].at(), _each(widths.get("memory", 0), "memory[i] := 0.0;")
    step = [Statement(kind, result, [*map(renamed, given)]) for kind, result, given in program.statements]
    fallback = "last_action[i]" if memory else "next_action[i]"
    body = [
        f"turn := SEL(was_tested, 0, {len(tests)});",
        f"WHILE turn < {len(tests) + 1} DO",
        *(
            _each(
                x.width,
                f"IF turn < {len(tests)} THEN {x.array}[i] := {tested(starts[name])}; "
                f"ELSE {x.array}[i] := {name}[i]; END_IF;",
            )
            for name, x in inputs.items()
        ),
        *([f"IF turn = {len(tests)} AND (restart OR NOT was_tested) THEN {forget} END_IF;"] if memory else []),
        *([f"IF turn = 0 THEN {forget} END_IF;"] if memory else []),
        *(line for statement in step for line in _lines(statement)),
        *([_each(memory.width, f"memory[i] := {memory.at()};")] if memory else []),
        f"IF turn < {len(tests)} THEN",
        _each(
            action.width,
            f"IF ABS({action.at()} - {tested(starts['action'])}) < {tolerance.at()} "
            "THEN matched := matched + 1; END_IF;",
        ),
        _each(1, f"IF ABS({flag} - {tested(tests.shape[1] - 1)}) < 0.5 THEN matched := matched + 1; END_IF;"),
        "END_IF;",
        "turn := turn + 1;",
        "END_WHILE;",
        "was_tested := TRUE;",
        f"self_test_passed := matched = {len(tests) * (action.width + 1)};",
        f"in_range := self_test_passed AND {flag} > 0.5;",
        _each(action.width, f"next_action[i] := SEL(self_test_passed, {fallback}, {action.at()});"),
    ]
    head = ["(*", *(f"    {note}".rstrip() for note in (*notes, *_NOTES)), "*)", "FUNCTION_BLOCK WakelinePolicy"]
    return {"policy.st": "\n".join([*head, *_declarations(program), *body, "END_FUNCTION_BLOCK\n"])}


def _declarations(program: Program) -> list[str]:
    def array(name: str, size: int, values: str = "") -> str:
        return f"    {name} : ARRAY[0..{size - 1}] OF REAL{values};"

    inputs, memory = {n: w for n, w in program.widths.items() if n != "memory"}, program.widths.get("memory", 0)
    constants = textwrap.indent(textwrap.fill(", ".join(map(number, program.constants)), 112), " " * 8)
    return [
        "VAR_INPUT",
        *(array(name, size) for name, size in inputs.items()),
        *["    restart : BOOL;"] * bool(memory),
        "END_VAR",
        "VAR_OUTPUT",
        array("next_action", program.outputs["action"].width),
        "    in_range : BOOL;\n    self_test_passed : BOOL;",
        "END_VAR",
        "VAR CONSTANT",
        array(CONSTANTS, len(program.constants), f" := [\n{constants}\n    ]"),
        "END_VAR",
        "VAR",
        *(array(f"given_{name}", size) for name, size in inputs.items()),
        *[array("memory", memory)] * bool(memory),
        array(WORK, program.work),
        *(f"    {name} : DINT;" for name in ("i", "j", "best", "turn", "matched")),
        "    was_tested : BOOL;",
        "END_VAR",
    ]


def _each(count: int, body: str, index: str = "i") -> str:
    """No loop has a single turn, since matiec skips such a one."""
    return f"{index} := 0; {body}" if count == 1 else f"FOR {index} := 0 TO {count - 1} DO {body} END_FOR;"


def _lines(statement: Statement) -> Iterator[str]:
    kind, result, inputs = statement
    if kind == "MatMul":
        vector, matrix = inputs
        term = f"{result.at()} := {result.at()} + {vector.at('j')} * {matrix.at(f'j * {result.width} + i')};"
        yield _each(result.width, f"\n    {result.at()} := 0.0;\n    {_each(vector.width, term, 'j')}\n")
    elif kind == "Choose":
        scores, matrix = inputs
        yield "best := 0;"
        yield _each(scores.width, f"IF {scores.at('j')} > {scores.at('best')} THEN best := j; END_IF;", "j")
        yield _each(result.width, f"{result.at()} := {matrix.at(f'best * {result.width} + i')};")
    else:
        assignment = f"{result.at()} := {_FORMS[kind].format(*(own.at() for own in inputs))};"
        yield assignment if result.width == 1 else _each(result.width, assignment)
