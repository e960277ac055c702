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
    "AWS::StackName": "plant",
    "AWS::StackId": "arn:aws:cloudformation:us-east-1:123456789012:stack/plant/0a1b2c3d-4e5f-11f0-8000-0123456789ab",
    "Bucket": NAME,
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


class Stack:
    """The template, with these parameters."""

    def __init__(self, **parameters):
        defaults = {name: str(own["Default"]) for name, own in template()["Parameters"].items()}
        self.values = VALUES | defaults | parameters

    def resolved(self, value):
        match value:
            case {"Ref": name} | {"GetAtt": name}:
                return self.values.get(name, name)
            case {"Sub": [text, given]}:
                return re.sub(r"\$\{(.+?)\}", lambda name: self.resolved(given.get(name[1], {"Ref": name[1]})), text)
            case {"Sub": text}:
                return self.resolved({"Sub": [text, {}]})
            case {"Select": [index, parts]}:
                return self.resolved(parts)[index]
            case {"Split": [separator, text]}:
                return self.resolved(text).split(separator)
            case {"Join": [separator, parts]}:
                return separator.join(self.resolved(parts))
            case {"If": [condition, if_true, if_false]}:
                return self.resolved(if_true if self.resolved({"Condition": condition}) else if_false)
            case {"Condition": str(name)} if len(value) == 1:
                return self.resolved(template()["Conditions"][name])
            case {"Equals": [one, other]}:
                return self.resolved(one) == self.resolved(other)
            case {"Not": [condition]}:
                return not self.resolved(condition)
            case {"Or": conditions} | {"And": conditions}:
                return (any if "Or" in value else all)(map(self.resolved, conditions))
        return value

    def variables(self, function):
        parts = template()["Globals"]["Function"], template()["Resources"][function]["Properties"]
        return {name: self.resolved(own) for part in parts for name, own in part["Environment"]["Variables"].items()}

    def broken_rules(self):
        rules = [rule for rule in template()["Rules"].values() if self.resolved(rule["RuleCondition"])]
        return [own for rule in rules for own in rule["Assertions"] if not self.resolved(own["Assert"])]

    def allows(self, holder, action, resource):
        """The holder is a function or a role."""
        resources = template()["Resources"]
        properties = resources[holder]["Properties"]
        policies = map(self.resolved, [*properties.get("ManagedPolicyArns", ()), *properties["Policies"]])
        policies = [resources[own]["Properties"] if isinstance(own, str) else own for own in policies]
        statements = [self.resolved(s) for own in policies for s in own.get("PolicyDocument", own)["Statement"]]
        return any(
            any(fnmatchcase(action, pattern) for pattern in self._listed(statement["Action"]))
            and any(fnmatchcase(resource, pattern) for pattern in self._listed(statement["Resource"]))
            for statement in filter(None, statements)
        )

    def _listed(self, value):
        value = self.resolved(value)
        return list(map(self.resolved, value)) if isinstance(value, list) else [value]


def resolved(value):
    return Stack().resolved(value)


def allows(function, action, resource):
    return Stack().allows(function, action, resource)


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
    if operation.endswith("ModelPackageGroup"):
        named = [arn.replace(":model-package/", ":model-package-group/") for arn in named]
    named = [f"{arn}/1" if ":model-package/" in arn else arn for arn in named]
    needed = [(f"{service}:{operation}", named[0] if named else request["ModelPackageName"])]
    role = request.get("TrainingJobDefinition", request).get("RoleArn")
    return needed + [("iam:PassRole", role)] * bool(role) + [("sagemaker:AddTags", needed[0][1])] * ("Tags" in request)
