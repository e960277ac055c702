"""Holds a request for actions, its answer, and the record of each decision."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from wakeline_core.errors import Refusal, listed, quoted, suggestion
from wakeline_core.policy import Policy

LARGEST_REQUEST_BYTES, MOST_ROWS = 2**20, 1000  # So that a reply stays within a Lambda's own limit.
LONGEST_ID = 200  # It is written to every logged decision.
# What a caller may say of each row, for the record. `reward` and `done` tell the outcome of the step before.
_CONTEXT: dict[str, tuple[type, ...]] = {
    "episode_id": (str, int),
    "time_step": (int, float),
    "reward": (int, float),
    "done": (bool,),
}
DECISION_KEY, JOB_KEY, APPLIED_PREFIX = "wakeline_decision", "wakeline_job", "last_action."  # In the record.


class TooLarge(Refusal):
    pass


def parse_request(body: str | bytes) -> Any:
    if len(body) > LARGEST_REQUEST_BYTES:
        raise TooLarge(f"The request is too large: over {LARGEST_REQUEST_BYTES >> 20} MiB. Send fewer rows.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Refusal('The request is not JSON. Send one as in {"inputs": [[1.5, 2]]}.') from None


@dataclass(frozen=True)
class Server:
    policy: Policy
    version: int | None  # None in a SageMaker endpoint, which is not told its own.
    job: str | None = None

    def answer(self, request: Any) -> tuple[dict[str, Any], str]:
        """Returns the reply, and a JSON line for each decision."""
        if not isinstance(request, dict) or "inputs" not in request:
            raise Refusal('The request has no "inputs". Send a JSON object, as in {"inputs": [[1.5, 2]]}.')
        info = self.policy.info
        known = [*_CONTEXT, "policy_version", "last_action", *["memory"] * info.has_memory]
        if unknown := [key for key in request if key != "inputs" and key not in known]:
            raise Refusal(f"The request has the unknown key {quoted(unknown[0])}. {suggestion(unknown[0], known)}")
        rows = self._rows(request["inputs"])
        context = {key: _for_each_row(key, request[key], len(rows)) for key in _CONTEXT if key in request}
        applied = self._applied(request.get("last_action"), len(rows))
        outputs = self.policy.predict(rows, last_action=applied, memory=request.get("memory"))
        if applied:
            context |= {
                APPLIED_PREFIX + name: list(own)
                for name, own in zip(info.actions, zip(*applied, strict=True), strict=True)
            }
        if not all(np.isfinite(values).all() for values in outputs.values()):
            raise Refusal("A row is so far from the logged states that the policy has no finite answer.")
        actions = outputs["action"].tolist()
        reply = {
            "action_recommendation_mean": actions,
            "action_recommendation_std": outputs["action_std"].tolist() if "action_std" in outputs else None,
            "conservative_action_value": outputs["value"].tolist() if "value" in outputs else None,
            "actions": [dict(zip(info.actions, row, strict=True)) for row in actions],
            "policy_version": self.version,
            "outside_training_data": [self._outside(row) for row in rows],
            "decision_ids": [uuid.uuid4().hex for _ in rows],
        }
        if info.has_memory:
            reply["next_memory"] = outputs["next_memory"].tolist()
        if "in_range" in outputs:
            reply["in_range"] = (outputs["in_range"][:, 0] > 0).tolist()
        return reply, "".join(self._records(rows, context, reply))

    def _applied(self, given: Any, count: int) -> list[list[float]] | None:
        """Returns a row for each of the inputs, in order or by name."""
        names = self.policy.info.actions
        rows: Any = [given] if isinstance(given, dict) else given
        if isinstance(rows, list):
            rows = [[row.get(name) for name in names] if isinstance(row, dict) else row for row in rows]
            if len(rows) == count and all(
                isinstance(row, list) and len(row) == len(names) and all(map(_is_finite, row)) for row in rows
            ):
                return rows
        if given is None:
            return None
        raise Refusal(
            f"last_action has the wrong shape. For each of the {count} rows, give finite numbers: {listed(names)}."
        )

    def _rows(self, inputs: Any) -> list[list[float]]:
        names = self.policy.info.states
        if isinstance(inputs, dict):
            columns = [value for value in inputs.values() if isinstance(value, list)]
            if columns and (len(columns) < len(inputs) or len(set(map(len, columns))) > 1):
                raise Refusal("The columns in inputs have different lengths. Give each one value for every row.")
            inputs = (
                [dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True)] if columns else [inputs]
            )
        if not isinstance(inputs, list) or not inputs:
            raise Refusal(f"inputs should be a list of rows, each with {len(names)} numbers: {listed(names)}.")
        if len(inputs) > MOST_ROWS:
            raise TooLarge(f"The request is too large: {len(inputs):,} rows. Send at most {MOST_ROWS:,}.")
        return [self._row(number, row) for number, row in enumerate(inputs, 1)]

    def _row(self, number: int, row: Any) -> list[float]:
        names = self.policy.info.states
        if isinstance(row, dict):
            if missing := [name for name in names if name not in row]:
                raise Refusal(f"Row {number} has no {listed(missing)}. The policy takes {listed(names)}.")
            row = [row[name] for name in names]
        if not isinstance(row, list) or len(row) != len(names):
            raise Refusal(
                f"Row {number} has the wrong shape: it should be a list of {len(names)} numbers, {listed(names)}."
            )
        info = self.policy.info
        row = [
            info.place_of(n, x) if n in info.categories and x is not None else x
            for n, x in zip(names, row, strict=True)
        ]
        if info.has_memory:  # It holds its last action where a reading is missing.
            row = [None if type(value) in (int, float) and not _is_finite(value) else value for value in row]
        for name, value in zip(names, row, strict=True):
            if not _is_finite(value) and not (info.has_memory and value is None):
                raise Refusal(f"Row {number}: {quoted(name)} is {quoted(value)}, which is not a finite number.")
        return row

    def _outside(self, row: list[float]) -> list[str] | None:
        """Returns the states that lie outside their logged range; None for a policy that does not know it."""
        info = self.policy.info
        ranges = zip(info.states, row, info.state_min, info.state_max, strict=False)
        return (
            [name for name, value, low, high in ranges if value is None or not low <= value <= high]
            if info.state_min
            else None
        )

    def _records(self, rows: list[list[Any]], context: dict[str, list[Any]], reply: dict[str, Any]) -> Iterator[str]:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        states, named = self.policy.info.states, self.policy.info.categories
        for index, row in enumerate(rows):
            record = {
                "decision_id": reply["decision_ids"][index],
                "decided_at": time,
                "policy_version": self.version,
                "outside_training_data": bool(reply["outside_training_data"][index]),
                **{key: values[index] for key, values in context.items()},
                **{
                    name: named[name][x] if name in named and x is not None else x
                    for name, x in zip(states, row, strict=True)
                },
                **reply["actions"][index],
            }
            yield json.dumps({DECISION_KEY: 1} | ({JOB_KEY: self.job} if self.job else {}) | record) + "\n"


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 3e38


def _for_each_row(key: str, given: Any, rows: int) -> list[Any]:
    values = given if isinstance(given, list) else [given] * rows
    if len(values) != rows:
        raise Refusal(f"{key} has {len(values)} values for {rows} rows. Give one for each row, or one for all.")
    for value in values:
        fits = len(value) <= LONGEST_ID if isinstance(value, str) else isinstance(value, bool) or _is_finite(value)
        if value is not None and not (fits and type(value) in _CONTEXT[key]):
            kinds = {"episode_id": "a whole number or a short text", "done": "true or false"}
            raise Refusal(f"{key} is {quoted(value)}, but should be {kinds.get(key, 'a finite number')}.")
    return values
