"""SageMaker runs this script in each trial. `wakeline.cloud.container` holds the container's contract."""

import os
import sys

from wakeline.cloud.container import run_trial
from wakeline.cloud.container.driver import restart_if_the_driver_is_old

if __name__ == "__main__":
    restart_if_the_driver_is_old(os.environ)
    sys.exit(run_trial(os.environ))
