"""template.yaml, and what its roles allow."""

import functools
import re
from fnmatch import fnmatchcase

import yaml

from support import ROOT

NAME = "wakeline-local"
SAGEMAKER = "arn:aws:sagemaker:us-east-1:123456789012"
# What the template's references stand for under `wakeline local`.
VALUES = {
    "AWS::Partition": "aws",
    "AWS::Region": "us-east-1",
    "AWS::AccountId": "123456789012",
    "Bucket.Arn": f"arn:aws:s3:::{NAME}",
    "Registry.ModelPackageGroupArn": f"{SAGEMAKER}:model-package-group/{NAME}",
    "Topic": "arn:aws:sns:us-east-1:123456789012:told",
    "TrainingRole.Arn": f"arn:aws:iam::123456789012:role/{NAME}",
    "LaunchFunction.Arn": "arn:aws:lambda:us-east-1:123456789012:function:launch",
    "AWS::NoValue": "",
}
# Where S3 names the permission otherwise than the call.
S3_ACTIONS = {"HeadBucket": "ListBucket", "ListObjectsV2": "ListBucket", "HeadObject": "GetObject"}
SAGEMAKER_RESOURCES = {
    "HyperParameterTuningJobName": "hyper-parameter-tuning-job",
    "TrainingJobName": "training-job",
    "ModelPackageGroupName": "model-package",
}


@functools.cache
def template():
    class Loader(yaml.SafeLoader):
        pass

    def intrinsic(loader, name, node):
        return {name: node.value if isinstance(node, yaml.ScalarNode) else loader.construct_sequence(node, deep=True)}

    Loader.add_multi_constructor("!", intrinsic)
    return yaml.load((ROOT / "template.yaml").read_text(), Loader)


def resolved(value):
    match value:
        case {"Ref": name} | {"GetAtt": name}:
            return VALUES[name]
        case {"Sub": [text, given]}:
            return re.sub(r"\$\{(.+?)\}", lambda name: resolved(given.get(name[1], {"Ref": name[1]})), text)
        case {"Sub": text}:
            return resolved({"Sub": [text, {}]})
        case {"Select": [index, {"Split": [separator, text]}]}:
            return resolved(text).split(separator)[index]
        case {"If": [_, if_true, _]}:
            return resolved(if_true)
    return value


def allows(function, action, resource):
    def listed(value):
        return value if isinstance(value, list) else [value]

    resources = template()["Resources"]
    policies = resources[function]["Properties"]["Policies"]
    documents = [resources[p["Ref"]]["Properties"]["PolicyDocument"] if "Ref" in p else p for p in policies]
    return any(
        action in listed(statement["Action"])
        and any(fnmatchcase(resource, resolved(pattern)) for pattern in listed(statement["Resource"]))
        for document in documents
        for statement in document["Statement"]
        if "If" not in statement
    )


def permissions_for(service, operation, request):
    """The actions and resources that a call needs."""
    if service == "s3":
        key = f"/{request['Key']}" if "Key" in request else ""
        return [(f"s3:{S3_ACTIONS.get(operation, operation)}", f"arn:aws:s3:::{request['Bucket']}{key}")]
    if service == "lambda":
        return [("lambda:InvokeFunction", f"arn:aws:lambda:us-east-1:123456789012:function:{request['FunctionName']}")]
    if service == "sns":
        return [(f"sns:{operation}", request["TopicArn"])]
    named = [f"{SAGEMAKER}:{kind}/{request[key]}" for key, kind in SAGEMAKER_RESOURCES.items() if key in request]
    named = [f"{arn}/1" if ":model-package/" in arn else arn for arn in named]
    needed = [(f"{service}:{operation}", named[0] if named else request["ModelPackageName"])]
    role = request.get("TrainingJobDefinition", request).get("RoleArn")
    return needed + [("iam:PassRole", role)] * bool(role)
