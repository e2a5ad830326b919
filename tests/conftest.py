import os
import tarfile

import pytest
from servers import google_cloud, hugging_face
from support import DATA, Goldens, random_llama

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"


def unpack(factory, name):
    folder = factory.mktemp(name)
    for file in DATA.glob(f"{name}*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    return unpack(tmp_path_factory, "orbax-fixtures")


@pytest.fixture(scope="session")
def blueprints(tmp_path_factory):
    return unpack(tmp_path_factory, "blueprints")


@pytest.fixture(scope="session")
def flat_experts(tmp_path_factory):
    return unpack(tmp_path_factory, "flat-experts")


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    return Goldens(unpack(tmp_path_factory, "golden"))


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    return unpack(tmp_path_factory, "runs")


@pytest.fixture(scope="session")
def tunix(tmp_path_factory):
    return unpack(tmp_path_factory, "tunix")


@pytest.fixture(scope="session")
def peft(tmp_path_factory):
    return unpack(tmp_path_factory, "peft-adapters")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A model with as few tensors as can be."""
    sizes = {"embed": 16, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 24, "layers": 1, "vocab": 32}
    return random_llama(tmp_path_factory.mktemp("tiny") / "hf", **sizes)


@pytest.fixture(scope="session", autouse=True)
def cloud(tmp_path_factory):
    """For every test, all that is remote is on loopback, and empty until the test fills it."""
    home = tmp_path_factory.mktemp("home")
    with (
        pytest.MonkeyPatch.context() as patch,
        google_cloud(patch, home) as (bucket, google),
        hugging_face(patch, home) as hub,
    ):
        yield {"bucket": bucket, "google": google, "hub": hub}


def fresh(server):
    server.reset()
    yield server
    server.reset()


@pytest.fixture
def bucket(cloud):
    yield from fresh(cloud["bucket"])


@pytest.fixture
def google(cloud):
    yield from fresh(cloud["google"])


@pytest.fixture
def hub(cloud, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    yield from fresh(cloud["hub"])
