"""Writes a program as C99 that includes nothing, links against nothing and allocates nothing."""

import textwrap
from collections.abc import Iterator, Sequence

from wakeline.exporting.source.program import CONSTANTS, WORK, Program, Statement, number

_FORMS = {
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Greater": "{0} > {1} ? 1.0f : 0.0f",
    "Less": "{0} < {1} ? 1.0f : 0.0f",
    "Neg": "-{0}",
    "Abs": "{0} < 0.0f ? -{0} : {0}",
    "Relu": "{0} < 0.0f ? 0.0f : {0}",
    "Min": "{0} > {1} ? {1} : {0}",
    "Max": "{0} < {1} ? {1} : {0}",
    "Where": "{0} > 0.5f ? {1} : {2}",
    "Copy": "{0}",
    "Exp": "(float)exponential({0})",
    "Tanh": "(float)(1.0 - 2.0 / (exponential(2.0 * {0}) + 1.0))",
    "Sigmoid": "(float)(1.0 / (1.0 + exponential(-{0})))",
    "Round": "{0} > -0.5f && {0} < 1e4f ? (float)(int)({0} + 0.5f) : {0}",
}
_EXPONENTIAL = """static double exponential(double x)
{
    double y = (x > 60.0 ? 60.0 : x < -60.0 ? -60.0 : x) / 256.0, sum = 1.0;
    for (int n = 9; n > 0; n--) sum = 1.0 + y * sum / n;
    for (int n = 0; n < 8; n++) sum *= sum;
    return sum;
}
"""
_ARGUMENTS = "(const float *state, const float *last_action, float *memory, float *action)"
_CHECKED, _PLAIN = f"int policy_step_checked{_ARGUMENTS}", f"void policy_step{_ARGUMENTS}"


def c_files(program: Program, notes: Sequence[str]) -> dict[str, str]:
    sizes = program.widths["state"], program.outputs["action"].width, program.widths.get("memory", 0)
    declared = [
        "/*",
        *(f" * {note}".rstrip() for note in notes),
        " * policy_step_checked also gives 0 where a reading is bad, and else 1. Raise an alarm on 0.",
        " * Do not compile it with -ffast-math, which drops the checks for readings that are not numbers.",
        " */",
        *(f"#define POLICY_{name} {size}" for name, size in zip(("STATES", "ACTIONS", "MEMORY"), sizes, strict=True)),
        f"{_CHECKED};\n{_PLAIN};\n",
    ]
    constants = textwrap.indent(textwrap.fill(", ".join(f"{number(x)}f" for x in program.constants), 116), "    ")
    body = [f"float {WORK}[{program.work}];", "(void)last_action;", "(void)memory;"]
    body += [line for statement in program.statements for line in _lines(statement)]
    for name, span in program.outputs.items():
        body += [f"for (int i = 0; i < {span.width}; i++) {name}[i] = {span.at()};"] * (name != "in_range")
    body.append(f"return {program.outputs['in_range'].at()} > 0.5f;")
    source = [
        *declared,
        f"static const float {CONSTANTS}[{len(program.constants)}] = {{\n{constants}\n}};\n",
        *[_EXPONENTIAL] * any(statement.kind in ("Exp", "Tanh", "Sigmoid") for statement in program.statements),
        _CHECKED + "\n{\n" + "".join(f"    {line}\n" for line in body) + "}\n",
        _PLAIN + "\n{\n    (void)policy_step_checked(state, last_action, memory, action);\n}\n",
    ]
    return {
        "policy.c": "\n".join(source),
        "policy.h": "\n".join(["#ifndef POLICY_H\n#define POLICY_H\n", *declared, "#endif\n"]),
    }


def _lines(statement: Statement) -> Iterator[str]:
    kind, result, inputs = statement
    each = f"for (int i = 0; i < {result.width}; i++)"
    if kind == "MatMul":
        vector, matrix = inputs
        yield each + " {"
        yield "    float sum = 0.0f;"
        term = f"{vector.at('j')} * {matrix.at(f'j * {result.width} + i')}"
        yield f"    for (int j = 0; j < {vector.width}; j++) sum += {term};"
        yield f"    {result.at()} = sum;"
        yield "}"
    elif kind == "Choose":
        scores, matrix = inputs
        yield "{"
        yield "    int best = 0;"
        yield f"    for (int j = 1; j < {scores.width}; j++) if ({scores.at('j')} > {scores.at('best')}) best = j;"
        yield f"    {each} {result.at()} = {matrix.at(f'best * {result.width} + i')};"
        yield "}"
    else:
        yield f"{each} {result.at()} = {_FORMS[kind].format(*(own.at() for own in inputs))};"
