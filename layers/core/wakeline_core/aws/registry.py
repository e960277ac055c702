"""Holds the model package group: which versions there are, and which one serves."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from wakeline_core.aws.account import tagged
from wakeline_core.aws.artifact import Artifact, DamagedArtifact, fetch_artifact
from wakeline_core.aws.records import APPROVALS, Approvals, Store, error_code, run_key
from wakeline_core.errors import WakelineError
from wakeline_core.hosting.model_code import CONTAINER_ENVIRONMENT, CONTENT_TYPES
from wakeline_core.result import REPORT_FILE, RESULT_FILE

APPROVED, PENDING, REJECTED = "Approved", "PendingManualApproval", "Rejected"


class Version(NamedTuple):
    number: int
    arn: str
    status: str
    description: str


@dataclass(frozen=True)
class Registry:
    sagemaker: Any
    store: Store
    group: str

    def create(self, tags: Mapping[str, str]) -> None:
        """Makes the group, unless it is there. Its versions have its tags."""
        try:
            self.sagemaker.describe_model_package_group(ModelPackageGroupName=self.group)
        except ClientError as error:
            if not _is_missing(error):
                raise
            self.sagemaker.create_model_package_group(ModelPackageGroupName=self.group, **tagged(tags))

    def versions(self, **filters: str) -> list[Version]:
        pages = self.sagemaker.get_paginator("list_model_packages").paginate(
            ModelPackageGroupName=self.group, PaginationConfig={"PageSize": 100}, **filters
        )
        try:
            listed = [item for page in pages for item in page["ModelPackageSummaryList"]]
        except ClientError as error:
            if not (self.store.job and _is_missing(error)):  # A named job's group comes with its first run.
                raise
            listed = []
        return sorted(
            Version(
                item["ModelPackageVersion"],
                item["ModelPackageArn"],
                item.get("ModelApprovalStatus", PENDING),
                item.get("ModelPackageDescription", ""),
            )
            for item in listed
        )

    def approved(self, order: list[int] | None = None) -> list[Version]:
        """Returns the approved versions. The last is the one that serves.

        The registry alone says what is approved. It does not list when, so the order is remembered apart, and a
        version that is not yet remembered is the latest. No late or lost event can then keep a rejected one serving.
        """
        versions, known = self.versions(ModelApprovalStatus=APPROVED), self.order() if order is None else order
        return sorted(versions, key=lambda v: known.index(v.number) if v.number in known else len(known))

    def order(self) -> list[int]:
        """If the record of it is damaged, the version numbers decide until it is written again."""
        try:
            return (self.store.get(self.store.own(APPROVALS), Approvals) or Approvals()).versions
        except WakelineError:
            return []

    def artifact(self, version: Version) -> Artifact:
        package = self._described(version)
        artifact = fetch_artifact(self.store.s3, _model_uri(package))
        if package.get("CustomerMetadataProperties", {}).get("policy_sha256") not in (
            None,
            artifact.result.policy_sha256,
        ):
            raise DamagedArtifact(f"{artifact.uri} is not the policy that was registered as version {version.number}.")
        return artifact

    def _described(self, version: Version) -> dict[str, Any]:
        return self.sagemaker.describe_model_package(ModelPackageName=version.arn)

    def serving(self) -> tuple[Version | None, Artifact | None, list[str]]:
        """Returns the latest approved version whose artifact is whole, and what is wrong with any later ones."""
        problems: list[str] = []
        for version in reversed(self.approved()):
            try:
                return version, self.artifact(version), problems
            except DamagedArtifact as damage:
                problems.append(f"Version {version.number} is approved, but cannot be used: {damage}")
        return None, None, problems

    def register(self, run: str, artifact: Artifact, image: str, status: str, summary: str) -> Version:
        """Registers a version, at most once for a run. A version that is there already keeps the status that it has
        now.
        """
        if version := self.version_of(run):
            return version
        result = self.store.uri(run_key(run, RESULT_FILE))
        metadata = {"tuning_job": run, "verdict": artifact.result.verdict, "result": result}
        metadata["policy_sha256"] = artifact.result.policy_sha256
        if REPORT_FILE in artifact.files:
            metadata["report"] = self.store.uri(run_key(run, REPORT_FILE))
        description = "".join(filter(str.isprintable, f"{run}: {summary}"))[:1024]
        arn = self.sagemaker.create_model_package(
            ModelPackageGroupName=self.group,
            ModelPackageDescription=description,
            ModelApprovalStatus=status,
            InferenceSpecification={
                "Containers": [{"Image": image, "ModelDataUrl": artifact.uri, "Environment": CONTAINER_ENVIRONMENT}],
                "SupportedContentTypes": list(CONTENT_TYPES),
                "SupportedResponseMIMETypes": list(CONTENT_TYPES),
            },
            CustomerMetadataProperties=metadata,
            ClientToken=hashlib.sha256(f"{self.group}/{run}".encode()).hexdigest()[:36],
        )["ModelPackageArn"]
        return Version(int(arn.rpartition("/")[2]), arn, status, description)

    def set_status(self, version: Version, status: str) -> None:
        self.sagemaker.update_model_package(ModelPackageArn=version.arn, ModelApprovalStatus=status)

    def version_of(self, run: str) -> Version | None:
        return next((version for version in self.versions() if version.description.startswith(f"{run}: ")), None)


def _is_missing(error: ClientError) -> bool:
    """SageMaker has no code of its own for a group that is not there."""
    return error_code(error) == "ValidationException" and "does not exist" in str(error)


def _model_uri(package: dict[str, Any]) -> str:
    try:
        return package["InferenceSpecification"]["Containers"][0]["ModelDataUrl"]
    except (KeyError, IndexError, TypeError):
        raise DamagedArtifact("it names no model.tar.gz.") from None
