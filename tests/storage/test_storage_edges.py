"""Where reading and reporting meet storage."""

import numpy as np
import safetensors.numpy
import tensorferry
from servers import write_files
from support import copy_of, run

pytest_plugins = ["storage_fixtures"]


def test_step_that_alone_is_marked_is_finished(tiny, bucket, out):
    run("convert", tiny, out)
    (out / "0/items/commit_success.txt").unlink()
    bucket.upload(out, "run")
    for path in ("run", "run/0", "run/0/items"):
        assert "warning" not in run("inspect", f"gs://bucket/{path}").stderr


def test_no_failed_close_loses_a_tokenizer(faulty, tiny, tmp_path):
    source = write_files(copy_of(tiny, tmp_path / "hf"), {"tokenizer.model": b"words"})
    out = tmp_path / "work/out"
    env = faulty("close", 1, out.parent) | {"FAULT_NAME": "tokenizer.model"}
    assert "tokenizer.model" in run("convert", source, out, "--to=hf", status=3, env=env).stderr
    assert not out.exists()


def test_printed_report_cannot_drive_the_terminal(out):
    safetensors.numpy.save_file({"a\x1b\nSUCCESS": np.full(4, np.nan, np.float32)}, out)
    text = str(tensorferry.validate(out, checks=["values"]))
    assert "a\\x1b\\nSUCCESS" in text
    assert all(line.isprintable() for line in text.split("\n"))
