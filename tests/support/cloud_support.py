"""What the tests of buckets, interruptions and parts share."""

import json
import subprocess

import numpy as np
import tensorferry
from servers import files_in
from support import PROGRAM, run

STAGING = ".tensorferry-tmp-"


def start(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([PROGRAM, *map(str, words)], **pipes, **options)


def attempt(*words, **options):
    """Runs the program, whatever comes of it."""
    command = [PROGRAM, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def converted(*words, **options):
    return json.loads(run("convert", *words, "--json", **options).stdout)


def tensors_of(path):
    return {name: np.asarray(t).tobytes() for name, t in tensorferry.open(path, threads=1).items()}


def state_of(path):
    """All that a reader could see. Orbax's own files hold the time, so its tensors stand in."""
    if not path.exists():
        return None
    if path.is_file():
        return path.read_bytes()
    files = files_in(path)
    if not (path / "0").exists():
        return files
    return [name for name in files if "/d/" not in name], tensors_of(path)


def comparable(report):
    """A report, less what tells where and when it was made."""
    checks = [{k: v for k, v in check.items() if k != "seconds"} for check in report["checks"]]
    return report["status"], report["model"], checks, report["findings"]
