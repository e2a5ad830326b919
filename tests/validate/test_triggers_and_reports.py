import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorstore
from support import DATA, edited_hf, run, validate

TRIGGERS = sorted((DATA / "triggers").iterdir())
OUTPUT_SHAPES = {
    "llama3.1-8b": "(4, 4096, 128256)",
    "deepseek3-671b": "(1, 1024, 129280)",
    "mistral-7b": "(1, 256, 32000)",
    "gemma3-4b": "(1, 128, 262144)",
    "qwen3-8b": "(8, 2048, 151936)",
}
SECRET = "hf_abcdefghijklmnopqrstuvwxyz01234567"
NASTY = '<script>alert("x")</script>&]]>\x01'


def sparse_orbax(tree, shapes):
    """A plain zarr2 tree whose chunk files take no disk."""
    leaves = {}
    for flat, shape in shapes.items():
        keys = ["params", *flat.split("-")]
        folder = tree / ".".join(keys)
        chunk = [1 if len(shape) == 4 and shape[0] == 256 else shape[0], *shape[1:]]
        metadata = {"shape": shape, "chunks": chunk, "dtype": "bfloat16", "compressor": None}
        spec = {"driver": "zarr", "kvstore": f"file://{folder}/", "metadata": metadata}
        tensorstore.open(
            spec, create=True, context=tensorstore.Context({"file_io_sync": False})
        ).result()
        for index in range(shape[0] // chunk[0]):
            file = folder / ".".join([str(index), *"0" * (len(shape) - 1)])
            file.touch()
            os.truncate(file, 2 * int(np.prod(chunk)))
        leaves[flat] = {
            "key_metadata": [{"key": k} for k in keys],
            "value_metadata": {"value_type": "jax.Array"},
        }
    metadata = {"tree_metadata": leaves, "store_array_data_equal_to_fill_value": True}
    (tree / "_METADATA").write_text(json.dumps(metadata))
    return tree


def only_report(folder):
    (file,) = folder.iterdir()
    assert SECRET not in file.read_text()
    return json.loads(file.read_text())


def write_trigger(file, model, **fields):
    document = {
        "run_name": "nightly/1",
        "maxtext_model_name": model.name,
        "checkpoint_gcs_path": "gs://bucket/0/items",
        "hf_token": SECRET,
        "maxtext_overrides": model.overrides | {"scan_layers": True, "hf_access_token": SECRET},
    }
    file.write_text(json.dumps(document | fields, indent=1))
    return file


@pytest.mark.parametrize("trigger", TRIGGERS, ids=lambda path: path.name)
def test_real_trigger_at_full_size(blueprints, trigger, tmp_path):
    name = trigger.name.removesuffix(".json").removesuffix(".pasted")
    layout = "scanned" if name.startswith("deepseek") else "unscanned"
    tree = sparse_orbax(
        tmp_path / "tree", json.loads((blueprints / f"{name}.json").read_text())[layout]
    )
    done = run("validate", tree, "--trigger", trigger, "--checks", "shapes,trace", cwd=tmp_path)
    assert ("commas" in done.stderr) == ("pasted" in trigger.name)
    report = only_report(tmp_path / "reports")
    codes = [finding["code"] for finding in report["findings"]]
    assert (report["status"], report["success"], codes) == ("SUCCESS", True, ["assumed-settings"])
    assert report["output_shape"] == OUTPUT_SHAPES[name]
    assert (
        report["run_name"] == json.loads(trigger.with_name(f"{name}.json").read_text())["run_name"]
    )
    assert (report["task"], report["mismatches_found"]) == ("checkpoint_shape_validation", False)
    assert report["timestamp"] > 1e9


def test_failure_is_reported_where_the_trigger_says(golden, tmp_path):
    llama = golden("llama")
    trigger = write_trigger(tmp_path / "t.json", llama, report_gcs_dir=str(tmp_path / "there"))
    done = run("validate", llama / "unscanned", "--trigger", trigger, status=1)
    assert SECRET not in done.stdout + done.stderr
    report = only_report(tmp_path / "there")
    assert (report["status"], report["success"], report["mismatches_found"]) == (
        "FAILURE",
        False,
        True,
    )
    assert "scan_layers=false" in report["error_message"]


def test_bad_path_still_leaves_a_report(golden, bucket, tmp_path):
    trigger = write_trigger(
        tmp_path / "t.json", golden("llama"), report_gcs_dir="gs://bucket/reports"
    )
    run("validate", tmp_path / "nowhere", "--trigger", trigger, status=2, cwd=tmp_path)
    report = only_report(bucket.download("reports", tmp_path / "uploaded"))
    assert "does not exist" in report["error_message"]


@pytest.mark.parametrize(
    ("old", "new", "naming"),
    [
        ('"llama3.1-8b"', "7", ["line 3", "maxtext_model_name"]),
        ('"llama3.1-8b"', '"llama3.1-9b"', ["line 3", "llama3.1-8b?"]),
        ('"run_name"', '"name"', ["run_name", "missing"]),
        ('"head_dim": 8', '"head_dim": "wide"', ["line 10", "head_dim"]),
        ('"head_dim"', '"head_dims"', ["line 10", "head_dims"]),
        (f'{SECRET}",', f"{SECRET},", ["line", "hf_token"]),
    ],
)
def test_malformed_trigger(golden, old, new, naming, tmp_path):
    trigger = write_trigger(tmp_path / "t.json", golden("llama"))
    trigger.write_text(trigger.read_text().replace(old, new, 1))
    done = run(
        "validate", golden("llama") / "scanned", "--trigger", trigger, status=2, cwd=tmp_path
    )
    assert all(text in done.stderr for text in naming), done.stderr
    assert SECRET not in done.stderr
    assert only_report(tmp_path / "reports")["status"] == "FAILURE"


@pytest.mark.parametrize("skip", [False, True])
def test_wrapped_trigger_with_reference_and_prompts(golden, skip, tmp_path):
    llama = golden("llama")
    fields = {"hf_model_path": str(llama.hf), "prompts": [[1, 2], [3]], "skip_decoding": skip}
    trigger = write_trigger(tmp_path / "t.json", llama, **fields)
    trigger.write_text(json.dumps({"dag_conf": {"dag_conf": json.loads(trigger.read_text())}}))
    forward = validate(llama / "scanned", "--trigger", trigger, cwd=tmp_path).check("forward")
    assert [decode["prompt"] for decode in forward.get("decodes", [])] == (
        [] if skip else [[1, 2], [3]]
    )


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def damaged(golden, tmp_path):
    tensors = {
        NASTY: np.ones(1, np.float32),
        "model.layers.1.mlp.up_proj.weight": np.zeros((40, 32), np.float32),
    }
    return edited_hf(golden("llama").hf, tmp_path / "a <b> & c", tensors)


def test_names_stay_text_in_every_format(golden, damaged, tmp_path):
    for name in ("r.json", "r.xml", "r.html"):
        done = run(
            "validate",
            damaged,
            "--reference",
            golden("llama").hf,
            "--report",
            tmp_path / name,
            status=1,
        )
    assert "\x01" not in done.stdout
    assert NASTY in [f["tensor"] for f in json.loads((tmp_path / "r.json").read_text())["findings"]]

    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("6", "3", "1")
    assert NASTY[:-1] in suite.find("testcase[@name='shapes']/failure").text

    page = Page(tmp_path / "r.html")
    assert all(text in page.text for text in (NASTY[:-1], str(damaged), "FAILURE", "Fix:"))
    assert not any(tag in ("script", "link", "img") or "src" in named for tag, named in page.tags)
    (marked,) = [named for tag, named in page.tags if tag == "td" and named.get("class") == "error"]
    assert marked["title"].startswith("layer 1: up")
    assert "svg" in [tag for tag, _ in page.tags]


def test_summary_fits_on_one_screen(golden, tmp_path):
    gemma = golden("gemma3")
    other = edited_hf(
        gemma.hf, tmp_path / "hf", rms_norm_eps=0.1, sliding_window=3, query_pre_attn_scalar=1
    )
    text = run("validate", gemma / "scanned", *gemma.words, "--reference", other, status=1).stdout
    assert len(text.splitlines()) <= 24
    assert int(re.search(r"FAILURE: (\d+) errors", text)[1]) > 50


def test_report_name_is_checked_first(golden, tmp_path):
    assert (
        ".html"
        in run("validate", golden("llama").hf, "--report", tmp_path / "r.pdf", status=2).stderr
    )
    source = edited_hf(golden("llama").hf, tmp_path / "hf")
    assert (
        "overwrite" in run("validate", source, "--report", source / "config.json", status=2).stderr
    )
