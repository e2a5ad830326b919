"""The resolver, the mesh check, the remat tags and the guards against the installed MaxText."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from config_cases import MESH_CASES, OF_THE_MACHINE, TAG_CASES, cases_for
from interop_support import PROGRAM, ROOT, Peer
from tensorferry import guard

PACKAGES = next((ROOT / "build/peers/maxtext").glob("lib/*/site-packages"), Path())
CONFIGS = PACKAGES / "maxtext/configs"
SCHEMA = "".join(file.read_text() for file in sorted(ROOT.glob("data/maxtext_schema*.txt")))
MODELS = re.findall(r"^model_name all \{(.*?)\}", SCHEMA, re.MULTILINE)[-1].split(",")
CASES = cases_for(MODELS, CONFIGS)


def config(*words, variables=None):
    command = [PROGRAM, "config", *map(str, words), "--devices", "8", "--json"]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (variables or {})
    )


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    jobs = {
        name: {"action": "settings", **vars(case), "file": CONFIGS / case.file}
        for name, case in CASES.items()
    }
    for action, prefix, cases in (("tags", "tags", TAG_CASES), ("placed", "mesh", MESH_CASES)):
        jobs |= {
            f"{prefix}-{name}": {"action": action, "words": line.split()}
            for name, line in cases.items()
        }
    results = Peer("maxtext", "run_config.py", tmp_path_factory.mktemp("config")).run(jobs)
    return lambda name: json.loads(results[name]["json"])


def differences(ours, settings):
    found = {}
    for key, value in ours.items():
        section, _, member = key.partition(".")
        if OF_THE_MACHINE.fullmatch(key) or (section == "train_steps" and section not in settings):
            continue
        wanted = settings[section][member] if member else settings[key]
        if key in ("tensors_on_device", "tensors_to_offload") and "rl.loss_algo" in ours and value:
            value = [name for name in value if name != "kv_proj"]
        if value != wanted:
            found[key] = (value, wanted)
    return found


@pytest.mark.parametrize("name", CASES)
def test_values_and_verdict_agree(theirs, name):
    case, expected = CASES[name], theirs(name)
    file = CONFIGS / case.file
    done = config("show", file, "--trainer", case.trainer, *case.words, variables=case.variables)
    assert done.returncode == (2 if "rejected" in expected else 0), (
        case,
        done.stderr,
        expected.get("rejected"),
    )
    if done.returncode == 0:
        assert differences(json.loads(done.stdout), expected["settings"]) == {}, case


def test_the_mixes_are_both_accepted_and_rejected(theirs):
    rejected = ["rejected" in theirs(name) for name in CASES if name.startswith("mix-")]
    assert min(sum(rejected), len(rejected) - sum(rejected)) >= 40


def checks_of(line):
    done = config("check", CONFIGS / "base.yml", *line.split())
    assert done.returncode in (0, 1), done.stderr
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.parametrize("name", MESH_CASES)
def test_mesh_verdict_and_parameter_bytes_agree(theirs, name):
    expected, ours = theirs(f"mesh-{name}"), checks_of(MESH_CASES[name])
    assert ours["mesh"]["status"] == ("FAILURE" if "rejected" in expected else "SUCCESS"), expected
    if "bytes" in expected:
        assert ours["memory"]["parameter_bytes_per_device"] == expected["bytes"]


@pytest.mark.parametrize("name", TAG_CASES)
def test_tags_are_those_of_maxtexts_jaxpr(theirs, name):
    ours = {
        row["tag"]: row["bytes_per_device"] for row in checks_of(TAG_CASES[name])["remat"]["tags"]
    }
    keys = re.findall(r"^(\w+) all \{remat,device,offload\}", SCHEMA, re.MULTILINE)
    expected = {tag: size for tag, size in theirs(f"tags-{name}").items() if tag in keys}
    assert ours.keys() == expected.keys()
    # Inside the experts' shard_map, MaxText's shapes are already those of one device.
    outside = [tag for tag in ours if "moe_mlpwo" not in ours or not re.search("mlp|sorted", tag)]
    assert {tag: 8 * ours[tag] for tag in outside} == {tag: expected[tag] for tag in outside}


def test_float8_weights_take_one_byte():
    sizes = [
        checks_of(f"model_name=llama2-7b weight_dtype={dtype}")["memory"]
        for dtype in ("float8_e4m3fn", "float32")
    ]
    assert 4 * sizes[0]["parameter_bytes_per_device"] == sizes[1]["parameter_bytes_per_device"]


def test_guard_tags_on_maxtext():
    report = guard.tags(PACKAGES / "maxtext")
    ids = {finding.id for finding in report.findings}
    assert "copy-differs:RLConfig.set_derived_values_and_validate:kv_proj" in ids
    # The four after engram stand for other names, or reach their call through a table.
    assert {finding.id for finding in report.findings if finding.code != "copy-differs"} == {
        f"no-call:{name}"
        for name in (
            "engram",
            "gdn",
            "gdn_states",
            "gdn_cp_state",
            "te_moe_dispatch_remat_location",
        )
    }
    for place in [place for places in report.tags.values() for place in places] + report.dynamic:
        file, _, line = place.rpartition(":")
        assert "checkpoint_name" in Path(file).read_text().splitlines()[int(line) - 1]


def test_guards_on_tunix():
    assert guard.tags(PACKAGES / "tunix").ok
    report = guard.drift(
        PACKAGES / "maxtext/integration/vllm/convert_utils.py",
        PACKAGES / "tunix/generate/utils.py",
        symbols=["ShapeMismatchError", "_apply_dtype_cast", "pad_to_tpu_lanes"],
    )
    assert report.symbols["ShapeMismatchError"] == []
    assert "body" in report.symbols["_apply_dtype_cast"]
    assert report.symbols["pad_to_tpu_lanes"] == ["missing"]
