"""Runs `wakeline approve` and `wakeline reject`."""

from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.registry import APPROVED, PENDING, REJECTED, Registry, Version
from wakeline_core.errors import Refusal, listed


def approve(deployment: Deployment, number: int | None, force: bool = False) -> str:
    """With no `number`, it takes the latest version, if that waits."""
    registry, version = _found(deployment, number)
    if number is None and version.status != PENDING:
        raise Refusal(f"The latest version, {version.number}, does not wait for approval. Give a version's number.")
    if version.status == APPROVED:
        return f"Version {version.number} was approved already. {_serving(registry)}"
    result = registry.artifact(version).result
    rivals = {result.yardstick.against: result.verdict}
    rivals |= {f"version {own.version}": own.verdict for own in [result.versus_serving] if own}
    if (beaten_by := [name for name, verdict in rivals.items() if verdict == "worse"]) and not force:
        raise Refusal(f"Version {version.number} is worse than {beaten_by[0]}. --force approves it all the same.")
    registry.set_status(version, APPROVED)
    verdicts = " ".join(f"Against {name}: {verdict}." for name, verdict in rivals.items())
    return f"Approved version {version.number}. {verdicts} It serves within seconds."


def reject(deployment: Deployment, number: int, force: bool = False) -> str:
    registry, version = _found(deployment, number)
    if registry.approved() == [version] and not force:
        raise Refusal(
            f"Version {version.number} is the only approved one, so callers would get no actions. Approve another "
            "first, or add --force."
        )
    registry.set_status(version, REJECTED)
    return f"Rejected version {version.number}. {_serving(registry)}"


def _found(deployment: Deployment, number: int | None) -> tuple[Registry, Version]:
    if not (registry := deployment.registry):
        raise Refusal("MODEL_PACKAGE_GROUP is not set, so there are no versions. Give --stack or --local.")
    if not (versions := {version.number: version for version in registry.versions()}):
        raise Refusal(f"{registry.group} has no version yet.")
    if number is not None and number not in versions:
        raise Refusal(f"{registry.group} has no version {number}. Its latest are {listed(list(versions)[-5:])}.")
    return registry, versions[number or max(versions)]


def _serving(registry: Registry) -> str:
    approved = registry.approved()
    return f"Version {approved[-1].number} serves." if approved else "No policy serves."
