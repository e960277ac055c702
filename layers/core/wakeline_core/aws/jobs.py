"""Says where a deployment keeps its job files: one of its own, and any number of named ones."""

import re

from wakeline_core.aws.records import Store
from wakeline_core.aws.s3 import S3Uri, explained
from wakeline_core.aws.trial import JOB_FILE
from wakeline_core.errors import Refusal, quoted, suggestion
from wakeline_core.job.service import JOB_NAME

OWN_JOB, NAMED_JOBS = f"jobs/{JOB_FILE}", "jobs/named/"


def job_key(name: str) -> str:
    return f"{NAMED_JOBS}{name}/{JOB_FILE}"


def named_jobs(store: Store) -> list[str]:
    pages = store.s3.get_paginator("list_objects_v2").paginate(Bucket=store.bucket, Prefix=NAMED_JOBS)
    found = (re.fullmatch(job_key(f"({JOB_NAME})"), item["Key"]) for page in pages for item in page.get("Contents", ()))
    return [match[1] for match in found if match]


def job_file_uri(store: Store, configured: str | None) -> str | None:
    """Returns the address of the store's job's file. The deployment's own job may have none."""
    with explained(S3Uri(store.bucket, "")):
        if not store.job:
            return configured or (store.uri(OWN_JOB) if store.fetch(OWN_JOB) else None)
        if store.job not in (known := named_jobs(store)):
            others = suggestion(store.job, known) if known else "Add it with wakeline add."
            raise Refusal(f"There is no job named {quoted(store.job)}. {others}")
    return store.uri(job_key(store.job))
