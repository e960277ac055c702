"""Puts the code that serves a policy beside it, so that its archive can be deployed with nothing to install."""

from pathlib import Path

from wakeline_core.files import write_atomically

JSON, JSON_LINES, CSV = CONTENT_TYPES = "application/json", "application/jsonlines", "text/csv"
# SageMaker runs the image with the argument `serve`, which its entry script has bash evaluate. AWS's training image has
# no such command, and bash reads this file first, which defines it.
CONTAINER_ENVIRONMENT = {
    "BASH_ENV": "/opt/ml/model/code/serve.sh",
    "SAGEMAKER_PROGRAM": "inference.py",
    "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code",
    "OPT_OUT_TRACKING": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
_SCRIPTS = {
    "serve.sh": 'serve() { cd "$SAGEMAKER_SUBMIT_DIRECTORY" && exec python -B -m wakeline_core.hosting.server ..; }\n',
    "inference.py": "from wakeline_core.hosting.invocations import model_fn, transform_fn\n",
}
_MODULES = ("__init__.py", "errors.py", "files.py", "names.py", "policy.py", "serving.py", "hosting/*.py")


def write_model_code(model: Path) -> None:
    package = Path(__file__).parents[1]
    for file in (file for pattern in _MODULES for file in package.glob(pattern)):
        write_atomically(model / "code" / file.relative_to(package.parent), file.read_bytes())
    for name, text in _SCRIPTS.items():
        write_atomically(model / "code" / name, text.encode())
