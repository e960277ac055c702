"""Holds what the service remembers, as JSON in its bucket. Readers ignore keys they do not know."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from wakeline_core.aws.s3 import S3Object
from wakeline_core.aws.trial import TRAIN_CHANNEL, data_channel
from wakeline_core.errors import WakelineError

# Each job has its own of these.
LEDGER, APPROVALS, TURN, WATCH = "ledger.json", "approvals.json", "turn.json", "watching.json"
RUN_FILE, SUMMARY_FILE = "run.json", "summary.json"


class Record(BaseModel):
    format_version: Literal[1] = 1


class Closing(BaseModel):
    """Holds the closing job's settings, for a run whose closing job searches."""

    search_minutes: float
    minutes: int  # For the whole job.


class Summary(Record):
    """Holds all that the schedule and promotion need of a run. Its list of logs can take megabytes."""

    job_file: str | None
    code: str
    routine: bool
    group: str | None
    notes: list[str] = []
    hosts: int = 1
    closing: Closing | None = None
    job: str | None = None
    approval: str | None = None
    tags: dict[str, str] = {}
    objects: int
    digest: str  # Of that list.


class Run(Record):
    """Holds what a tuning job was started on."""

    name: str
    logs_at: str  # The prefix that the `train` channel takes. Empty for a job with a simulator alone.
    logs: list[S3Object]
    job_file: str | None
    code: str
    model: str | None  # What its trials start from.
    routine: bool  # The deployment's own job and logs, as against a person's experiment.
    group: str | None  # The model package group that its winner goes to.
    notes: list[str] = []
    hosts: int = 1
    data: dict[str, tuple[str, list[S3Object]]] = {}  # The same as for the logs, for each of `[simulator.data]`.
    closing: Closing | None = None
    job: str | None = None  # None for the deployment's own, as against a named one.
    approval: str | None = None  # If the job has its own rule.
    tags: dict[str, str] = {}

    @property
    def summary(self) -> Summary:
        listed = [(name, prefix, own) for name, (prefix, own) in sorted(self.channels.items())]
        digest, count = hashlib.sha256(repr(listed).encode()).hexdigest(), sum(len(own) for *_, own in listed)
        return Summary(
            **{key: value for key, value in self if key in Summary.model_fields}, objects=count, digest=digest
        )

    @property
    def channels(self) -> dict[str, tuple[str, list[S3Object]]]:
        """Returns the prefix and the objects of each channel that holds logs or data."""
        return {TRAIN_CHANNEL: (self.logs_at, self.logs)} | {data_channel(name): own for name, own in self.data.items()}

    def reads_nothing_new(self, earlier: "Run") -> bool:
        ours, theirs = self.channels, earlier.channels
        return ours.keys() == theirs.keys() and all(
            prefix == theirs[name][0] and set(objects) <= set(theirs[name][1])
            for name, (prefix, objects) in ours.items()
        )


class Entry(BaseModel):
    name: str
    claimed: datetime
    routine: bool
    search: str  # Alike for jobs that SageMaker can warm-start from each other.
    trials: int


class Ledger(Record):
    """Holds the latest runs, oldest first."""

    runs: list[Entry] = []


class Outcome(Record):
    """This record is written last, when a run has been reported."""

    subject: str
    message: str
    version: int | None = None


class Approvals(Record):
    """Holds the approved versions, in the order of their approval."""

    versions: list[int] = []


class Turn(Record):
    """Holds when a named job last had its turn to retrain."""

    taken: datetime = datetime.min.replace(tzinfo=UTC)
    was_refused: bool = False


class Watching(Record):
    watched: str = ""  # A digest of the policy and the logs of the last watch.
    waits_for_a_quota: bool = False


def run_key(name: str, file: str = RUN_FILE) -> str:
    return f"runs/{name}/{file}"


def outcome_key(name: str) -> str:
    return run_key(name, "outcome.json")


def error_code(error: Exception) -> str:
    return getattr(error, "response", {}).get("Error", {}).get("Code", "")


R = TypeVar("R", bound=Record)


class Stored(NamedTuple):
    content: bytes
    etag: str


@dataclass(frozen=True)
class Store:
    s3: Any
    bucket: str
    job: str | None = None

    def own(self, file: str) -> str:
        """Returns the key of one of its job's records."""
        return f"runs/jobs/{self.job}/{file}" if self.job else f"runs/{file}"

    def uri(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def fetch(self, key: str) -> Stored | None:
        try:
            reply = self.s3.get_object(Bucket=self.bucket, Key=key)
        except self.s3.exceptions.NoSuchKey:
            return None
        return Stored(reply["Body"].read(), reply["ETag"])

    def get(self, key: str, kind: type[R]) -> R | None:
        stored = self.fetch(key)
        return self.parse(key, stored, kind) if stored else None

    def summary(self, name: str) -> Summary | None:
        """A run of the first release has only its whole record."""
        if summary := self.get(run_key(name, SUMMARY_FILE), Summary):
            return summary
        run = self.get(run_key(name), Run)
        return run.summary if run else None

    def parse(self, key: str, stored: Stored, kind: type[R]) -> R:
        try:
            return kind.model_validate_json(stored.content)
        except ValidationError:
            raise WakelineError(
                f"{self.uri(key)} is damaged, or from a later Wakeline. Restore an earlier version of it, or upgrade."
            ) from None

    def put(self, key: str, content: Record | bytes, **options: str) -> bool:
        """Returns False if a condition among the `options` fails."""
        body = content if isinstance(content, bytes) else content.model_dump_json().encode()
        try:
            self.s3.put_object(Bucket=self.bucket, Key=key, Body=body, **options)
        except self.s3.exceptions.ClientError as error:
            if error_code(error) in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            raise
        return True
