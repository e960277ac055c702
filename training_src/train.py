"""SageMaker runs this script in each trial. `wakeline.cloud.container` holds the container's contract."""

import os
import sys

from wakeline.cloud.container import run_trial

if __name__ == "__main__":
    sys.exit(run_trial(os.environ))
