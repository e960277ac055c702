"""Holds a job's model.tar.gz, checked against its own result. Nothing is unpacked to disk."""

import hashlib
import tarfile
import zlib
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from wakeline_core.aws.s3 import S3Uri
from wakeline_core.errors import WakelineError
from wakeline_core.job.tasks import TASKS
from wakeline_core.policy import POLICY_FILE
from wakeline_core.result import PLANT_FILE, REPORT_FILE, RESULT_FILE, Result

ARTIFACT_FILES = (
    POLICY_FILE,
    RESULT_FILE,
    REPORT_FILE,
    PLANT_FILE,
    *(n for task in TASKS.values() for n in task.files),
)
LARGEST_ARTIFACT_BYTES = 2**28  # Unpacked. It has to fit in a Lambda's memory.


class DamagedArtifact(WakelineError):
    pass


@dataclass(frozen=True)
class Artifact:
    uri: str
    files: dict[str, bytes]  # A trial that was stopped has no report.
    result: Result


def fetch_artifact(s3: Any, uri: str) -> Artifact:
    """Passing faults of S3 are raised as they are."""
    address, files = S3Uri.parse(uri), {}
    try:
        body = s3.get_object(Bucket=address.bucket, Key=address.key)["Body"]
        with tarfile.open(fileobj=body, mode="r|gz") as archive:
            for member in archive:
                if member.offset_data + member.size > LARGEST_ARTIFACT_BYTES:
                    raise DamagedArtifact(f"{uri} unpacks to more than {LARGEST_ARTIFACT_BYTES >> 20} MiB.")
                name = member.name.removeprefix("./")
                if member.isfile() and name in ARTIFACT_FILES:
                    files[name] = stream.read() if (stream := archive.extractfile(member)) else b""
        result = Result.model_validate_json(files[RESULT_FILE])
        whole = hashlib.sha256(files[POLICY_FILE]).hexdigest() == result.policy_sha256
    except s3.exceptions.NoSuchKey:
        raise DamagedArtifact(f"{uri} does not exist.") from None
    except (tarfile.TarError, zlib.error, EOFError, KeyError, ValidationError):
        raise DamagedArtifact(f"{uri} is damaged: it does not hold a whole {POLICY_FILE} and {RESULT_FILE}.") from None
    if not whole:
        raise DamagedArtifact(f"{uri} is damaged: its {POLICY_FILE} is not the one that its {RESULT_FILE} describes.")
    return Artifact(uri, files, result)
