"""Checks a request against the limits in botocore's service model.

botocore itself checks types and minimums, but not maximums, patterns or enums, and nor does moto.
"""

import re
from collections.abc import Iterator
from typing import Any

from wakeline_core.errors import quoted, suggestion


def violations(value: Any, shape: Any, place: str = "request") -> Iterator[str]:
    limits = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if shape.type_name in ("string", "list", "map", "integer", "long", "float", "double"):
        measure = "a length of " if size is not value else ""
        if size > limits.get("max", size):
            yield f"{place} has {measure}{size}, and SageMaker allows at most {limits['max']}."
        if size < limits.get("min", size):
            yield f"{place} has {measure}{size}, and SageMaker needs at least {limits['min']}."
    if shape.type_name == "structure":
        for name, item in value.items():
            yield from violations(item, shape.members[name], f"{place}.{name}")
    elif shape.type_name == "list":
        for index, item in enumerate(value):
            yield from violations(item, shape.member, f"{place}[{index}]")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from violations(key, shape.key, f"A key of {place}")
            yield from violations(item, shape.value, f"{place}.{key}")
    elif shape.type_name == "string":
        pattern = limits.get("pattern")
        if shape.enum and value not in shape.enum:
            yield f"{place} is {quoted(value)}, which SageMaker does not know. {suggestion(value, shape.enum)}"
        # Python's engine lacks the Unicode classes that the patterns for tags use.
        elif pattern and r"\p{" not in pattern and not re.fullmatch(pattern, value):
            yield f"{place} is {quoted(value)}, which does not match SageMaker's pattern {pattern}."
