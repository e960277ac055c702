"""Send an event to a function's handler without SAM or Docker, for `wakeline local` to run.

    python examples/launch_locally.py events/job-file.json
    python examples/launch_locally.py events/scheduled.json promote
    python examples/launch_locally.py events/request.json serve

Settings come from events/local-env.json. Environment variables override them.
"""

import json
import os
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main() -> None:
    function = sys.argv[2] if len(sys.argv) == 3 else "launch"
    if len(sys.argv) not in (2, 3) or function not in ("launch", "promote", "serve"):
        sys.exit(__doc__)
    settings = json.loads((ROOT / "events/local-env.json").read_text())[f"{function.capitalize()}Function"]
    del settings["WAKELINE_LOCAL_ENDPOINT"]  # That address is for a container; the default is this machine.
    os.environ.update(settings | os.environ | {"TRAIN_INSTANCE_TYPE": "local"})
    handler = runpy.run_path(str(ROOT / "functions" / function / "app.py"))["lambda_handler"]
    print(json.dumps(handler(json.loads(Path(sys.argv[1]).read_text()), None)))


if __name__ == "__main__":
    main()
