"""The peers' side of a batch: `python SCRIPT FOLDER` runs every job in FOLDER/jobs.json.

Importing MaxText or torch takes far longer than a tiny model does, so one process serves many.
"""

import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def serve(*actions: Callable[..., dict[str, Any]]) -> None:
    """Leaves NAME.npz for each job that worked and NAME.error for each that did not."""
    by_name = {action.__name__: action for action in actions}
    folder = Path(sys.argv[1])
    for name, job in json.loads((folder / "jobs.json").read_text()).items():
        try:
            result = by_name[job.pop("action")](**job)
            np.savez(folder / f"{name}.npz", **result)
        except (Exception, SystemExit):  # MaxText exits on a setting that it does not like.
            (folder / f"{name}.error").write_text(traceback.format_exc())
