"""Fixtures for the tests of storage."""

import os
import subprocess
from pathlib import Path

import pytest
from support import edited_hf, load_hf


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """The environment in which operation number `at` under `root` meets a fault."""
    library = tmp_path_factory.mktemp("faults") / "file_faults.so"
    source = Path(__file__).with_name("file_faults.c")
    flags = ["-shared", "-fPIC", "-U_FORTIFY_SOURCE"]
    subprocess.run(["cc", *flags, "-o", library, source, "-ldl"], check=True)

    def environment(fault, at, root, lacks=""):
        settings = {"LD_PRELOAD": library, "FAULT": fault, "FAULT_AT": at, "FAULT_ROOT": root}
        settings["FAULT_MOUNT"] = lacks
        return os.environ | {name: str(value) for name, value in settings.items()}

    return environment


@pytest.fixture(scope="module")
def other(tiny, tmp_path_factory):
    """A model of the same shapes, of which no tensor is the same."""
    negated = {name: -tensor for name, tensor in load_hf(tiny).items()}
    return edited_hf(tiny, tmp_path_factory.mktemp("other") / "hf", negated, rope_theta=1e4)
