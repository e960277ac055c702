"""Holds what an s3:// location stands for. The launcher and the laptop must agree on it."""

import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from wakeline_core.errors import Refusal, quoted
from wakeline_core.files import require_inside

BUCKET_PATTERN = r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class S3Uri:
    bucket: str
    key: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"s3://({BUCKET_PATTERN})(?:/([^\x00-\x1f]*))?", text)
        if not match:
            raise Refusal(f"{quoted(text)} is not an S3 address. Write it as s3://bucket/key.")
        return cls(match[1], match[2] or "")

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"


@dataclass(frozen=True)
class S3Object:
    key: str
    etag: str
    size: int


class NothingThere(Refusal):
    pass


@dataclass(frozen=True)
class Selection:
    """Holds the objects that a location selects."""

    prefix: S3Uri  # As a SageMaker channel takes it; it may cover more than `objects`.
    pattern: str  # The glob that picks them from the folder that the channel fills.
    objects: tuple[S3Object, ...]
    archived: tuple[str, ...] = ()  # The keys among them that have to be restored before they can be read.


@contextmanager
def explained(uri: S3Uri) -> Iterator[None]:
    """Turn the S3 errors that a user can mend into a Refusal. Others, such as throttling, pass."""
    from botocore.exceptions import ClientError, EndpointConnectionError, NoCredentialsError

    try:
        yield
    except (EndpointConnectionError, NoCredentialsError) as error:
        raise Refusal(f"Cannot reach {uri}: {error}. Check the endpoint and the credentials.") from None
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 404:
            missing = "its bucket" if error.response["Error"]["Code"] == "NoSuchBucket" else "it"
            raise Refusal(f"Cannot use {uri}: {missing} does not exist. Check the address.") from None
        if error.response["Error"]["Code"] == "InvalidObjectState":
            raise Refusal(f"{uri} is archived in Glacier. Restore it, or move it out of the logs.") from None
        if status == 403:
            raise Refusal(
                f"Access to {uri} is denied. Check the address and the permissions: a stack reads logs only under its "
                "LogsPrefix. For logs under your own KMS key, give the stack its LogsKmsKeyArn."
            ) from None
        raise


def list_objects(s3: Any, prefix: S3Uri) -> list[S3Object]:
    return list(_with_classes(s3, prefix))


def _with_classes(s3: Any, prefix: S3Uri) -> dict[S3Object, str]:
    with explained(prefix):
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=prefix.bucket, Prefix=prefix.key)
        return {
            S3Object(item["Key"], item["ETag"], item["Size"]): item.get("StorageClass", "")
            for page in pages
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        }


def relative_key(key: str, prefix: S3Uri) -> str:
    """Returns where a channel puts an object, which is its key after the prefix's last slash."""
    return key[prefix.key.rfind("/") + 1 :]


def select(s3: Any, uri: S3Uri, what: str = "logs") -> Selection:
    """Selects one object, else a folder, else a glob or plain prefix. So `logs` does not take `logs-old/`."""
    stem = _WILDCARD.split(uri.key)[0]
    found = {item: kind for item, kind in _with_classes(s3, S3Uri(uri.bucket, stem)).items() if item.size}
    folder = S3Uri(uri.bucket, uri.key.rstrip("/") + "/" if uri.key else "")
    if objects := [item for item in found if item.key == uri.key]:
        prefix, pattern = uri, glob.escape(relative_key(uri.key, uri))
    elif objects := [item for item in found if item.key.startswith(folder.key)]:
        prefix, pattern = folder, "*"
    else:
        prefix = S3Uri(uri.bucket, stem)
        pattern = "*" if stem == uri.key else relative_key(uri.key, prefix)
        objects = [item for item in found if _matches(relative_key(item.key, prefix), pattern)]
    if not objects:
        raise NothingThere(f"There are no {what} at {uri}. Upload them, or correct the address.")
    archived = tuple(item.key for item in objects if found[item] in ("GLACIER", "DEEP_ARCHIVE"))
    return Selection(prefix, pattern, tuple(objects), archived)


def require_readable(s3: Any, selection: Selection, region: str) -> None:
    """Refuses what would otherwise fail every trial, after its instance has started."""
    bucket = selection.prefix.bucket
    with explained(S3Uri(bucket, "")):
        home = s3.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", region)
    if home != region:
        raise Refusal(f"The bucket {bucket} is in {home}, and SageMaker reads only from {region}. Copy the logs there.")
    for key in dict.fromkeys([*selection.archived[:10], selection.objects[0].key, selection.objects[-1].key]):
        with explained(S3Uri(bucket, key)):
            s3.get_object(Bucket=bucket, Key=key, Range="bytes=0-0")["Body"].read()


def _matches(name: str, pattern: str) -> bool:
    """Matches as a glob does on disk: the pattern picks the file, or a folder above it."""
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    parts, wanted = name.split("/"), pattern.rstrip("/").split("/")
    return len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted))


def download(s3: Any, prefix: S3Uri, objects: Iterable[S3Object], folder: Path) -> None:
    for item in objects:
        name = relative_key(item.key, prefix)
        require_inside(name, str(prefix))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with explained(S3Uri(prefix.bucket, item.key)):
            s3.download_file(prefix.bucket, item.key, str(folder / name))
