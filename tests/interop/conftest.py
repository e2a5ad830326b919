"""The peers, and the tiny models that several test files share."""

import os
from pathlib import Path

import pytest
from interop_support import Peer, unpacked_wheel
from tiny_models import MODELS, TOKENS

from tests.support.servers import google_cloud


@pytest.fixture(scope="session", autouse=True)
def bucket(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        google_cloud(patch, tmp_path_factory.mktemp("home")) as (bucket, _),
    ):
        yield bucket


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    return unpacked_wheel("maxtext", tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="session")
def maxtext(tmp_path_factory):
    return Peer("maxtext", "run_maxtext.py", tmp_path_factory.mktemp("maxtext"))


@pytest.fixture(scope="session")
def trainers(tmp_path_factory):
    return Peer("maxtext", "run_trainers.py", tmp_path_factory.mktemp("trainers"))


@pytest.fixture(scope="session")
def transformers5(tmp_path_factory):
    return Peer("maxtext", "run_transformers.py", tmp_path_factory.mktemp("transformers5"))


@pytest.fixture(scope="session")
def transformers4(tmp_path_factory):
    return Peer("transformers4", "run_transformers.py", tmp_path_factory.mktemp("transformers4"))


@pytest.fixture(scope="session")
def originals(tmp_path_factory, transformers5):
    """A folder that holds each of MODELS, as transformers 5 saves it."""
    folder = tmp_path_factory.mktemp("originals")
    made = transformers5.run_each(
        MODELS, lambda name: {"action": "make", "path": folder / name, "config": MODELS[name]}
    )
    for name in MODELS:
        made[name]  # Raises if that model could not be made.
    return folder


@pytest.fixture(scope="session")
def expected(originals, transformers5):
    """The logits of each original for TOKENS."""
    results = transformers5.run_each(
        MODELS, lambda name: {"action": "logits", "path": originals / name, "tokens": TOKENS}
    )
    return {name: results[name]["logits"] for name in MODELS}


@pytest.fixture(scope="session")
def smollm2(tmp_path_factory):
    """The only download."""
    offline = os.environ.get("HF_HUB_OFFLINE", "0")
    scratch = tmp_path_factory.mktemp("hub")
    peer = Peer("maxtext", "run_transformers.py", scratch, HF_HUB_OFFLINE=offline)
    job = {"action": "download", "repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    return Path(peer.run({"hub": job})["hub"]["path"])
