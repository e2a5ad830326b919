"""What each release wrote is still read, and its reports' fields are still produced."""

import json
import shutil
import tarfile
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.numpy
import stored_forms as forms
from cloud_support import STAGING, comparable
from servers import files_in, write_files
from stored_forms import run_in
from support import (
    DATA,
    assert_same,
    copy_of,
    flip_bit,
    largest_file,
    llama_in_maxtext,
    load_hf,
    raw_tensors,
    refused,
    run,
    validate,
)
from tensorferry.sync import Receiver

VERSIONS = [file.name[len("stored-") : -len(".tar.xz")] for file in DATA.glob("stored-*.tar.xz")]


@pytest.fixture(params=sorted(VERSIONS))
def stored(request, tmp_path):
    with tarfile.open(DATA / f"stored-{request.param}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return tmp_path / request.param


def test_this_release_has_its_samples():
    assert run("--version").stdout.split()[-1] in VERSIONS, "Run tests/support/stored_forms.py."


@pytest.mark.parametrize("name", forms.TREES | forms.EXPORTS)
def test_checkpoint_is_read_and_its_checksums_count(stored, name, out):
    path = stored / name
    report = validate(path, "--reference", stored / "source", forms.TOKENS)
    assert report.check("compare")["status"] == "SUCCESS"
    assert report.check("values")["tensors_without_checksum"] == 0
    run("convert", path, out, "--to=safetensors")
    if name in ("scanned", "scanned-zstd", "flat.safetensors"):
        assert_same(safetensors.numpy.load_file(out), llama_in_maxtext(stored / "source"))
    weights = [path] if path.is_file() else [*path.glob("*.safetensors"), *path.rglob("data-*")]
    flip_bit(max(weights, key=lambda file: file.stat().st_size), -9)
    assert validate(path, "--checks=values", status=1).error["code"] == "checksum"


@pytest.mark.parametrize("name", forms.TREES)
def test_record_gives_an_export_its_model_and_files(stored, name, out):
    assert "warning" not in run("convert", stored / name, out).stderr
    assert_same(load_hf(out), load_hf(stored / "hf"))
    assert (out / "tokenizer_config.json").read_text() == "{}\n"
    assert_members_kept(stored / "source/config.json", out / "config.json")


def test_sharded_export_is_written_as_it_was(stored, out):
    run("convert", stored / "scanned", out, "--shard-size=4KB")
    assert_same(load_hf(out), load_hf(stored / "hf-sharded"))
    for name in ("config.json", "model.safetensors.index.json"):
        assert_members_kept(stored / "hf-sharded" / name, out / name)


def assert_members_kept(old_file, new_file):
    old, new = json.loads(old_file.read_text()), json.loads(new_file.read_text())
    assert {name: new.get(name) for name in old} == old


@pytest.mark.parametrize("name", forms.ROLLOUTS)
def test_rollout_is_still_the_right_layout(stored, name):
    verify = forms.ROLLOUTS[name] + " --verify"
    run_in(stored, verify)
    flip_bit(largest_file(stored / name) if name == "rollout-hf" else stored / name, -1)
    run_in(stored, verify, status=1)


@pytest.mark.parametrize("stored", sorted(set(VERSIONS) - {"0.1.0"}), indirect=True)
def test_forms_that_came_after_the_first_release(stored):
    for name in forms.COPIES:
        run_in(stored, f"validate {name} --reference=source --checks=shapes,values,compare")
    for command in forms.LATER_ROLLOUTS:
        run_in(stored, f"{command} --verify")
    receiver = Receiver(address=f"file://{stored}/syncs", delta=True)
    receipt = receiver.receive(0)
    assert receipt.bytes < receipt.sent_bytes < 1.1 * receipt.bytes
    assert_same(receiver.weights, forms.synced(stored, 2))


def test_adapter_is_read_and_written_as_it_was(stored, out):
    file = "adapter_model.safetensors"
    run_in(stored, f"convert adapter/{file} copy --to=safetensors")
    run_in(stored, f"convert factors.safetensors again {forms.ADAPTER}")
    old = raw_tensors(stored / "adapter" / file)
    assert len(old) == 4
    assert raw_tensors(stored / "copy") == raw_tensors(stored / "again" / file) == old
    assert_members_kept(*(stored / name / "adapter_config.json" for name in ("adapter", "again")))


def test_logits_are_read_and_written_as_they_were(stored):
    run_in(stored, "convert logits.safetensors copy --to=safetensors")
    run_in(stored, f"logits scanned {forms.TOKENS} --output=again.safetensors")
    old = safetensors.numpy.load_file(stored / "logits.safetensors")
    assert np.ptp(old["logits"]) > 1
    assert_same(safetensors.numpy.load_file(stored / "copy"), old)
    assert_same(safetensors.numpy.load_file(stored / "again.safetensors"), old, atol=1e-4)


class Unfinished:
    """Two parts that await their commit, as a release left them on a disk or in a bucket."""

    def __init__(self, stored, bucket, place):
        self.stored, self.bucket, self.is_local = stored, bucket, place == "on-disk"
        self.root = stored / "work"
        self.command = forms.STAGED.format("work/out" if self.is_local else "gs://bucket/out")
        self.old = files_in(stored / f"staged-{place}")

    def files(self):
        return files_in(self.root) if self.is_local else self.bucket.files()

    def replace_all(self, files):
        shutil.rmtree(self.root, ignore_errors=True)
        self.bucket.reset()
        if self.is_local:
            write_files(self.root, files)
        else:
            for name, data in files.items():
                self.bucket.put(name, data)

    def run(self, flags, status=0):
        return run_in(self.stored, f"{self.command} {flags}", status)

    def assert_finished(self):
        written = write_files(self.stored / "written", self.files())
        assert [path.name for path in written.iterdir()] == ["out"]
        assert_same(load_hf(written / "out"), load_hf(self.stored / "source"))


def fingerprint_in(files):
    (fingerprint,) = {name.split("/")[1] for name in files if name.count("/") > 1}
    return fingerprint


@pytest.fixture(params=["on-disk", "in-bucket"])
def unfinished(stored, bucket, request):
    return Unfinished(stored, bucket, request.param)


def test_work_of_another_run_is_cleared_and_never_joined(unfinished):
    assert all(name.startswith(STAGING) for name in unfinished.old)
    unfinished.replace_all(unfinished.old)
    unfinished.run("--commit", status=2)
    done = unfinished.run("--json")
    assert "afresh" in done.stderr
    assert json.loads(done.stdout)["resumed_bytes"] == 0
    unfinished.assert_finished()


@pytest.mark.parametrize("flags", ["--json", "--json --commit"])
def test_receipts_are_read(unfinished, flags):
    """A fingerprint covers the source's inodes, so the old work is filed under today's."""
    unfinished.run("--part=0/2")
    old, new = fingerprint_in(unfinished.old), fingerprint_in(unfinished.files())
    unfinished.replace_all({name.replace(old, new): data for name, data in unfinished.old.items()})
    outcome = json.loads(unfinished.run(flags).stdout)
    assert "--commit" in flags or outcome["resumed_bytes"] == outcome["bytes"]
    unfinished.assert_finished()


@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
def test_an_export_that_the_first_release_began_is_resumed(stored, bucket):
    """Release 0.1.0 gave this fingerprint for this source, whose generations a test can fix."""
    source = bucket.upload(stored / "scanned", "scanned")
    for described in bucket.objects.values():
        described["generation"] = "1"
    run("convert", source, stored / "work/out", "--part=0/2")
    staging = stored / f"work/{STAGING}out"
    (folder,) = (path for path in staging.iterdir() if path.is_dir())
    folder.rename(staging / "c44a922e5c6ce0f1f7090dd5ec4daf60")
    assert json.loads(run("convert", source, stored / "work/out", "--json").stdout)["resumed_bytes"]
    assert_same(load_hf(stored / "work/out"), load_hf(stored / "hf"))


def test_measured_parts_are_merged_only_for_the_same_files(stored):
    merge, file = f"{forms.MEASURED} --merge=measured-parts --json", stored / "measured-parts"
    assert "Run the parts again" in run_in(stored, merge, status=2).stderr

    def subject(text):
        return json.loads(text.splitlines()[0])["subject"]

    old, new = file.read_text(), run_in(stored, f"{forms.MEASURED} --part=0/2").stdout
    file.write_text(old.replace(subject(old), subject(new)))
    single, merged = (
        json.loads(run_in(stored, command, status=1).stdout)
        for command in (f"{forms.MEASURED} --json", merge)
    )
    assert fields(merged) <= fields(single)
    assert [verdicts(merged), merged["model"]] == [verdicts(single), single["model"]]


def verdicts(report):
    status, _, checks, findings = comparable(report)
    named = [(finding["code"], finding["tensor"], finding["layer"]) for finding in findings]
    return status, [check["status"] for check in checks], named


def fields(value, path=""):
    """Every member's path and JSON type. Items of a list are told apart by their name or code."""
    found = {(path, "any")}
    if value is not None:
        found.add((path, "number" if type(value) in (int, float) else type(value).__name__))
    if isinstance(value, dict):
        for name, member in value.items():
            found |= fields(member, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            label = item.get("name", item.get("code", "")) if isinstance(item, dict) else ""
            found |= fields(item, f"{path}[{label}]")
    return found


def test_fields_sees_a_lost_member_and_a_changed_type():
    old = fields({"checks": [{"name": "a", "kl": 0.5}, {"name": "b", "layer": None}]})
    assert old <= fields({"checks": [{"name": "b", "layer": 1}, {"name": "a", "kl": 1, "new": 2}]})
    assert old - fields({"checks": [{"name": "a", "kl": "0.5"}, {"name": "b", "layer": None}]})
    assert old - fields({"checks": [{"name": "a"}, {"name": "b", "layer": None, "kl": 0.5}]})


@pytest.mark.parametrize("name", [*forms.REPORTS, "trigger"])
def test_report_keeps_every_field_and_its_type(stored, name):
    old = json.loads((stored / f"printed/{name}.json").read_text())
    text = forms.trigger_report(stored) if name == "trigger" else forms.report(stored, name)
    assert sorted(fields(old) - fields(json.loads(text))) == []


def test_junit_report_keeps_its_elements(stored):
    def outline(element, path=""):
        path = f"{path}/{element.tag}[{element.get('name', '')}]"
        own = {path, *(f"{path}@{name}" for name in element.attrib)}
        return own.union(*(outline(child, path) for child in element))

    old = outline(ElementTree.parse(stored / "printed/junit.xml").getroot())
    assert any("failure" in path for path in old)
    new = forms.junit_report(stored).replace(f"{stored}/", "")
    assert old <= outline(ElementTree.fromstring(new))


def test_accepted_drift_stays_accepted(stored):
    (finding,) = json.loads((stored / "printed/guard-drift.json").read_text())["findings"]
    assert finding["id"].count(":") == 2
    run_in(stored, f"{forms.REPORTS['guard-drift'][1]} --accept={finding['id']}")


def test_digests_of_format_1_are_still_checked(tmp_path, out):
    file = copy_of(DATA / "digests-v1", tmp_path / "stored") / "model.safetensors"
    run("convert", file, tmp_path / "copy", "--to=safetensors")
    flip_bit(file, file.stat().st_size - 1)
    refused(file, out, "--to=safetensors", naming=["CRC-32C", "second"])
