"""What a run needs is known first, and what it found is kept."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
from cloud_support import converted, start
from servers import files_in
from support import llama_in_maxtext, random_llama, run, save_orbax, with_small_scratch

SMALL = ["--model=llama3.1-8b", "--memory=24MiB", "--threads=1"]


@pytest.fixture(scope="module")
def stacked(tmp_path_factory):
    """A model, and its compressed tree, whose tensors take two passes in little memory."""
    folder = tmp_path_factory.mktemp("stacked")
    sizes = {"embed": 256, "heads": 2, "kv_heads": 1, "head": 64, "mlp": 17000, "layers": 2}
    hf = random_llama(folder / "hf", **sizes, vocab=32)
    return hf, save_orbax(folder / "tree", llama_in_maxtext(hf))


def test_dry_run_states_the_needs_of_its_part(stacked, out):
    words = [stacked[1], out, *SMALL]
    whole = converted(*words, "--dry-run")
    parts = [converted(*words, "--dry-run", f"--part={i}/6") for i in range(6)]
    alone = converted(*words, "--dry-run", "--part=0/1")
    assert 0 < max(part["scratch_bytes"] for part in parts) < alone["scratch_bytes"]
    assert sum(part["part_bytes"] for part in parts) == whole["bytes"]
    assert converted(*words, "--part=2/6")["scratch_bytes"] == parts[2]["scratch_bytes"]


def test_validate_checks_its_scratch_first_and_keeps_what_finished(stacked, tmp_path):
    hf, tree = stacked
    words = [
        "validate",
        hf,
        "--reference",
        tree,
        "--memory=32MiB",
        "--checks=shapes,values,forward",
    ]
    words += ["--threads=1", "--tokens=1,2,3"]
    done = with_small_scratch(tmp_path / "small", *words, f"--report={tmp_path}/r.json", "--json")
    assert done.returncode == 3, done.stderr
    assert all(text in done.stderr for text in ("needs", "TMPDIR", str(tmp_path / "small")))
    for report in (json.loads(done.stdout), json.loads((tmp_path / "r.json").read_text())):
        assert report["status"] == "FAILURE"
        assert [(each["name"], each["status"]) for each in report["checks"]] == [
            ("shapes", "SUCCESS")
        ]
    report = json.loads(run(*words, "--json", env=os.environ | {"TMPDIR": str(tmp_path)}).stdout)
    assert [check["name"] for check in report["checks"]] == ["shapes", "values", "forward"]


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_trigger_runs_side_by_side_each_leave_a_report(golden, bucket, place, tmp_path):
    folder = "gs://bucket/reports" if place == "bucket" else str(tmp_path / "reports")
    (tmp_path / "t.json").write_text(json.dumps(golden("qwen3").trigger(report_gcs_dir=folder)))
    runs = [start("validate", f"--trigger={tmp_path}/t.json", "--checks=shapes") for _ in range(12)]
    said = {process.communicate()[1].splitlines()[-1] for process in runs}
    assert [process.returncode for process in runs] == [0] * 12
    reports = bucket.files() if place == "bucket" else files_in(folder)
    assert len(said) == len(reports) == 12
    assert all(json.loads(text)["success"] for text in reports.values())


@pytest.mark.parametrize(
    "name", ["a\nSUCCESS: 0 errors", "b\x9b31m", "c\x7f\x1b[2J", "d\u202e\r"], ids=ascii
)
def test_names_cannot_drive_the_terminal(name, tmp_path, out):
    good, bad = tmp_path / "good.safetensors", tmp_path / f"{name}.safetensors"
    safetensors.numpy.save_file({name: np.ones(4, np.float32)}, good)
    safetensors.numpy.save_file({name: np.full(4, np.nan, np.float32)}, bad)
    for status, *words in [
        (0, "inspect", bad),
        (1, "validate", bad, "--checks=values"),
        (1, "diff", good, bad),
        (0, "convert", bad, out, "--to=safetensors", "--dry-run"),
        (2, "inspect", tmp_path / name),
    ]:
        done = run(*words, status=status)
        for line in (done.stdout + done.stderr).split("\n"):
            assert line.isprintable() and not line.startswith("SUCCESS"), ascii(line)
    assert list(json.loads(run("inspect", bad, "--json").stdout)["tensors"]) == [name]
