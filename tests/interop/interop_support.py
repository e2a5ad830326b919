"""Runs tensorferry and the peers, each as a process of its own."""

import json
import os
import shlex
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/bin/tensorferry"
VERSION = ("--maxtext-version", "0.2.7")  # The peer's.
PEER_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    # Compiling is much of a tiny model's cost, and is the same from one `make interop` to the next.
    "JAX_COMPILATION_CACHE_DIR": str(ROOT / "build/peers/jax-cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


class Failed(Exception):
    """A step of one case failed. The other cases of its batch go on."""


def convert(source, destination, *options):
    """Runs `tensorferry convert`, which must succeed."""
    command = [str(part) for part in (PROGRAM, "convert", source, destination, *options)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failed(f"{shlex.join(command)} exited with {done.returncode}:\n{done.stderr}")
    return done


def import_model(source, destination, *options, version=VERSION):
    """Converts to MaxText and returns the arguments that tensorferry says will load the result."""
    output = convert(source, destination, "--to", "maxtext", *version, *options).stdout
    lines = [line for line in output.splitlines() if line.lstrip().startswith("model_name=")]
    if len(lines) != 1:
        raise Failed(f"expected one line of MaxText arguments in:\n{output}")
    return shlex.split(lines[0])


def unpacked_wheel(peer, folder):
    """A folder from which that peer imports tensorferry, and finds its entry points."""
    wheels = list((ROOT / "build/peer-wheel" / peer).glob("*.whl"))
    assert len(wheels) == 1, "`make interop` builds the wheel for the peers"
    zipfile.ZipFile(wheels[0]).extractall(folder)
    return folder


class Results:
    """What a batch produced. A job's failure is raised in the test that asks for that job."""

    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, name):
        error = self.folder / f"{name}.error"
        if error.exists():
            raise Failed(error.read_text())
        with np.load(self.folder / f"{name}.npz") as arrays:
            return {key: value if value.ndim else value.item() for key, value in arrays.items()}


class Peer:
    """A script from peers/, run by the Python of an environment from build/peers/."""

    def __init__(self, environment, script, scratch, **variables):
        self.python = ROOT / "build/peers" / environment / "bin/python"
        self.script = Path(__file__).parent / "peers" / script
        self.scratch = scratch
        self.variables = variables
        if not self.python.exists():
            pytest.fail(f"{self.python} is missing: run scripts/peer-env.sh {environment}")

    def run(self, jobs):
        """Runs {name: job} in one process."""
        return self.run_each(jobs, jobs.get)

    def run_each(self, names, prepare):
        """Runs the job that `prepare(name)` returns for each name, in one process."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        jobs = {}
        for name in names:
            try:
                jobs[name] = prepare(name)
            except Failed as error:
                (folder / f"{name}.error").write_text(str(error))
        (folder / "jobs.json").write_text(json.dumps(jobs, default=str))

        env = os.environ | PEER_VARIABLES | {"HF_DATASETS_CACHE": str(folder)} | self.variables
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # Else every start compiles all of torch anew.
        done = subprocess.run(
            [self.python, self.script, folder], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{self.script.name} died:\n{done.stderr[-4000:]}"
        return Results(folder)


def assert_logits_agree(found, expected, tolerance=1e-4):
    """MaxText may pad the vocabulary, so columns beyond the expected ones are ignored."""
    assert expected.std() > 0.1, "logits this flat would agree whatever the weights"
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, rtol=0, atol=tolerance)
