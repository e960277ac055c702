"""Answers one invocation. The two functions have the names that SageMaker's inference toolkit looks for."""

import csv
import io
import json
from collections.abc import Iterator

from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.hosting.model_code import CONTENT_TYPES, CSV, JSON, JSON_LINES
from wakeline_core.policy import Policy
from wakeline_core.serving import Server, parse_request


class UnknownContentType(Refusal):
    pass


def model_fn(model_dir: str) -> Server:
    return Server(Policy(model_dir), version=None)


def transform_fn(server: Server, body: bytes | str, content_type: str | None, accept: str | None) -> tuple[str, str]:
    """Returns the reply and its type, which is the request's. A body of lines gets a line for each."""
    kind = (content_type or JSON).partition(";")[0].strip().lower()
    if kind not in CONTENT_TYPES:
        raise UnknownContentType(f"The content type is {quoted(kind)}, but should be one of {listed(CONTENT_TYPES)}.")
    text = body if isinstance(body, str) else body.decode("utf-8-sig", errors="replace")
    if kind == JSON:
        return json.dumps(server.answer(parse_request(text))[0]), JSON
    answer, replies = _json_line if kind == JSON_LINES else _csv_line, []
    for number, line in _lines(text):
        try:
            replies.append(answer(server, line))
        except Refusal as refusal:
            raise Refusal(f"Line {number}: {str(refusal).removeprefix('Row 1: ')}") from None
    return "".join(replies), JSON_LINES if kind == JSON_LINES else CSV


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip())


def _json_line(server: Server, line: str) -> str:
    return json.dumps(server.answer(parse_request(line))[0]) + "\n"


def _csv_line(server: Server, line: str) -> str:
    """A batch transform cuts a file into parts, and only the first would have a header. So the order is fixed."""
    info, reply = server.policy.info, io.StringIO()
    if info.has_memory:
        raise Refusal(f"The policy has a memory, which a row of {CSV} cannot carry. Send {JSON} or {JSON_LINES}.")
    cells = [cell.strip() for cell in next(csv.reader([line]))]
    if cells == info.states:
        csv.writer(reply, lineterminator="\n").writerow(info.actions)
        return reply.getvalue()
    try:
        row = [cell if name in info.categories else float(cell) for name, cell in zip(info.states, cells, strict=True)]
    except ValueError:
        wanted = f"{len(info.states)} numbers with commas between, in this order: {listed(info.states)}"
        raise Refusal(f"{quoted(line.strip())} should be {wanted}.") from None
    return ",".join(map(repr, server.answer({"inputs": [row]})[0]["action_recommendation_mean"][0])) + "\n"
