"""Files, paths, sizes and names as people write them give the clean result, or name the cause."""

import json
import shlex
import unicodedata

import pytest
import tensorferry
from support import (
    copy_of,
    edited_hf,
    load_config,
    printed_arguments,
    recorded,
    refused,
    run,
    validate,
)


def retyped(value, change):
    if isinstance(value, dict):
        return {key: retyped(item, change) for key, item in value.items()}
    return [retyped(item, change) for item in value] if isinstance(value, list) else change(value)


def on_windows(document, encoding):
    return json.dumps(document, indent=2).replace("\n", "\r\n").encode(encoding)


def with_types(document, change):
    return json.dumps(retyped(document, change)).encode()


SAVED = {
    "bom": lambda document: on_windows(document, "utf-8-sig"),
    "utf-16": lambda document: on_windows(document, "utf-16"),
    "reversed": lambda document: json.dumps(dict(reversed(document.items()))).encode(),
    "quoted": lambda d: with_types(d, lambda v: str(v) if isinstance(v, int | float) else v),
    "python": lambda document: repr(document).replace("'", '"').encode(),
    "floats": lambda d: with_types(d, lambda v: float(v) if type(v) is int else v),
}
each_way = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


@pytest.fixture
def qwen(golden):
    return golden("qwen3")


def exported_config(source, out):
    run("convert", source, out, "--to=hf")
    return (out / "config.json").read_text()


@each_way
def test_config_json(qwen, save, tmp_path):
    extras = {"eos_token_id": [2, 7], "transformers_version": "4.5", "remark": None}
    extras |= {"decoder_sparse_step": 1, "mm_tokens_per_image": 256}
    source = edited_hf(qwen.hf, tmp_path / "hf", **extras)
    clean = exported_config(source, tmp_path / "clean")
    assert json.loads(clean).items() >= extras.items()
    (source / "config.json").write_bytes(save(load_config(source)))
    assert exported_config(source, tmp_path / "saved") == clean


@each_way
def test_generation_config_stops_decoding(qwen, save, tmp_path):
    source = copy_of(qwen.hf, tmp_path / "hf")
    first = tensorferry.generate(source, [1, 2], max_tokens=1, no_stop=True).tokens
    (source / "generation_config.json").write_bytes(save({"eos_token_id": first, "top_k": 1}))
    assert tensorferry.generate(source, [1, 2], max_tokens=3).tokens == first


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_exported_tokenizer_has_no_byte_order_mark(qwen, encoding, tmp_path, out):
    text = '{"chat_template": "é"}'
    source = copy_of(qwen.hf, tmp_path / "hf")
    (source / "tokenizer_config.json").write_text(text, encoding)
    run("convert", source, out, "--to=hf")
    assert (out / "tokenizer_config.json").read_bytes() == text.encode()


def test_members_that_would_be_misread(golden, tmp_path, out):
    gemma = golden("gemma2").hf
    types = [name.title() for name in load_config(gemma)["layer_types"]]
    source = edited_hf(gemma, tmp_path / "types", layer_types=types)
    refused(source, out, naming=["config.json", "layer_types"])
    source = edited_hf(gemma, tmp_path / "stop", eos_token_id="</s>")
    assert "eos_token_id" in run("generate", source, "--tokens", "1", status=2).stderr


def test_members_that_are_only_carried_stay_as_they_are(qwen, tmp_path, out):
    extras = {"revision": "2024", "task": "1.10", "stop_strings": ["0", "True"]}
    extras |= {"pad_token_id": "", "add_bos_token_id": False}
    run("convert", edited_hf(qwen.hf, tmp_path / "hf", **extras), tmp_path / "orbax")
    run("convert", tmp_path / "orbax", out)
    assert load_config(out).items() >= extras.items()


@each_way
def test_exported_generation_config_has_plain_types(qwen, save, tmp_path, out):
    clean = {"do_sample": True, "eos_token_id": [2, 3], "temperature": 0.6}
    source = copy_of(qwen.hf, tmp_path / "hf")
    (source / "generation_config.json").write_bytes(save(clean))
    run("convert", source, out, "--to=hf")
    exported = json.loads((out / "generation_config.json").read_text())
    assert json.dumps(exported, sort_keys=True) == json.dumps(clean)


def test_file_is_written_through_a_link(qwen, tmp_path):
    (tmp_path / "real").write_text("stale")
    (tmp_path / "link").symlink_to("real")
    run("convert", qwen / "scanned", tmp_path / "link", "--to=safetensors", "--force")
    assert (tmp_path / "link").is_symlink()
    assert len(tensorferry.open(tmp_path / "real")) == len(tensorferry.open(qwen / "scanned"))


def test_size_without_a_unit(qwen, out):
    refused(qwen.hf, out, "--memory", "5", naming=["--memory 5", "unit"])
    assert (
        "--shard-size 5 is that many bytes"
        in run("convert", qwen.hf, out, "--to=hf", "--shard-size=5").stderr
    )
    assert "954 MiB" in run("convert", qwen.hf, out / "x", "--dry-run", "--memory=1 000 MB").stdout


@each_way
def test_index(qwen, save, out):
    run("convert", qwen.hf, out, "--to=hf", "--shard-size=60KB")
    index = out / "model.safetensors.index.json"
    index.write_bytes(save(json.loads(index.read_text()) | {"remark": None}))
    assert tensorferry.diff(out, qwen.hf).status == "SUCCESS"


@each_way
def test_trigger(qwen, save, tmp_path):
    file = tmp_path / "trigger.json"
    document = qwen.trigger(maxtext_model_name="QWEN3-0.6B ", skip_decoding=False, remark=None)
    document["maxtext_overrides"] = qwen.overrides | {"load_parameters_path": None}
    document["prompts"] = [[5, 6]]
    file.write_bytes(save(document))
    report = validate("--trigger", file, "--max-tokens=1e0", "--tokens=1,2", cwd=tmp_path)
    assert (report["model"], report["path"]) == (qwen.name, str(qwen / "scanned"))
    assert [row["prompt"] for row in report.check("forward")["decodes"]] == [[5, 6]]


@pytest.fixture
def logits_record(qwen):
    tokens, logits = (recorded(qwen)[key][0, :3].tolist() for key in ("input_ids", "hf_logits"))
    return {"tokens": tokens, "logits": logits}


@pytest.mark.parametrize("way", ["bom", "reversed", "quoted", "floats"])
def test_golden_logits(qwen, logits_record, way, tmp_path):
    file = tmp_path / "GOLDEN.JSONL"
    file.write_bytes(SAVED[way](logits_record | {"usage": {"tokens": 3}, "remark": None}))
    report = validate(qwen.hf, "--checks=forward", "--reference", file)
    assert report.check("forward")["max_kl"] < 1e-9


@pytest.mark.parametrize(
    ("edit", "naming"),
    [
        (lambda record: record | {"tokens": [1.5, 2, 3]}, "1.5"),
        (lambda record: record | {"logits": [[None, *row] for row in record["logits"]]}, "null"),
        (lambda record: [record, record], "one record to a line"),
    ],
)
def test_golden_logits_that_would_be_misread(qwen, logits_record, edit, naming, tmp_path):
    file = tmp_path / "golden.jsonl"
    file.write_text(json.dumps(edit(logits_record)))
    assert naming in run("validate", qwen.hf, "--golden-logits", file, status=2).stderr


@pytest.mark.parametrize("name", ["run.yaml", "RUN.YML", "lr=3.yml"])
def test_yaml_chain(name, tmp_path):
    base = "base_config: base.yml\nmodel_name: qwen3-0.6b\nscan_layers: 'False'\n"
    (tmp_path / "my base.yml").write_text(base, "utf-16", newline="\r\n")
    own = 'max_target_length: 1e4\nsteps: "20"\nbase_config: my base.yml\n'
    (tmp_path / name).write_text(own, "utf-8-sig", newline="\r\n")
    shown = json.loads(run("config", "show", name, "--json", cwd=tmp_path).stdout)
    assert (shown["max_target_length"], shown["steps"], shown["emb_dim"]) == (10000, 20, 1024)
    assert "layers_{0..27}" in run("blueprint", name, cwd=tmp_path).stdout
    assert "10000, 151936]" in validate(name, cwd=tmp_path).check("trace")["summary"]


def test_nulls(qwen, tmp_path, out):
    refused(qwen.hf, out, "rope_max_timescale=null", naming=["rope_max_timescale", "a number"])
    words = ["to_maxtext", f"--hf_model_path={qwen.hf}", "base_output_directory=None"]
    assert "base_output_directory is missing" in run(*words, status=2, cwd=tmp_path).stderr
    (tmp_path / "run.yml").write_text("model_name:\n")
    assert printed_arguments(run("convert", qwen.hf, out, tmp_path / "run.yml"))["model_name"]


@pytest.mark.parametrize("name", ["qwen3-0.6b", "llama3.1-8b-Instruct"])
@pytest.mark.parametrize("place", ["--model={}", "model_name={}", "run.yml"])
def test_model_name_in_any_case(name, place, tmp_path):
    def given(command, spelled):
        (tmp_path / "run.yml").write_text(f"base_config: base.yml\nmodel_name: {spelled}\n")
        return run(*command, place.format(spelled), cwd=tmp_path)

    for command in (["blueprint"], ["config", "show"]):
        done = given(command, name.swapcase())
        assert done.stdout == given(command, name).stdout
        is_for_maxtext = "config" in command and not place.startswith("--")
        assert ("MaxText itself refuses" in done.stderr) == is_for_maxtext


def test_model_name_in_capitals_finds_the_users_model_file(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/qwen3-0.6b.yml").write_text("decoder_block: qwen3\nbase_emb_dim: 48\n")
    (tmp_path / "run.yml").write_text("base_config: base.yml\nmodel_name: Qwen3-0.6B\n")
    shapes = tensorferry.blueprint(config=tmp_path / "run.yml")
    assert shapes["params-decoder-decoder_norm-scale"] == (48,)


def test_model_name_in_capitals_elsewhere(qwen, out):
    name, tree = qwen.name.upper(), qwen / "scanned"
    words = [f"model_name={name}", f"base_output_directory={out}", f"hf_model_path={qwen.hf}"]
    assert printed_arguments(run("to_maxtext", *words))["model_name"] == qwen.name
    assert f"from {qwen.name}" in (
        run("rollout", tree, out / "r", "--target=HF", "--dry-run", "--model", name).stdout
    )
    plan = tensorferry.rollout.Plan(tree, model=name, target="hf", overrides=qwen.overrides)
    assert sorted(plan.tensors) == sorted(tensorferry.open(qwen.hf))
    assert tensorferry.show_config(model=name, trainer="SFT")["model_name"] == qwen.name


@pytest.mark.parametrize(
    ("size", "meant"),
    [
        ("2g", "2 GiB"),
        ("2G", "2 GiB"),
        ("2 GiB", "2 GiB"),
        ("1.5g", "1.5 GiB"),
        ("2GB", "1.86 GiB"),
    ],
)
def test_size(qwen, size, meant, out):
    assert (
        f"budget of {meant}" in run("convert", qwen.hf, out, "--dry-run", "--memory", size).stdout
    )


@pytest.mark.parametrize("flag", ["--memory", "--shard-size"])
@pytest.mark.parametrize("size", ["1 5g", "2,5g"])
def test_ambiguous_size(qwen, flag, size, out):
    refused(qwen.hf, out, "--to=hf", flag, size, naming=[flag, size])


def test_home_is_expanded_where_no_shell_does_it(qwen, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    copy_of(qwen.hf, tmp_path / "hf")
    (tmp_path / "run.yml").write_text("base_output_directory: ~/out\n")
    done = run("to_maxtext", "~/run.yml", "--hf_model_path=~/hf")
    assert printed_arguments(done)["load_parameters_path"] == f"{tmp_path}/out/0/items"
    tensorferry.validate("~/out", reference="~/hf", checks="compare", report="~/report.json")
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "SUCCESS"
    assert sorted(tensorferry.open("~/hf")) == sorted(tensorferry.open(qwen.hf))


@pytest.mark.parametrize(("form", "other"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_spaces_and_links(qwen, form, other, tmp_path):
    folder = tmp_path / unicodedata.normalize(form, "mes modèles")
    (folder / "disk").mkdir(parents=True)
    (folder / "link").symlink_to("disk")
    (folder / "hf").symlink_to(qwen.hf)
    done = run("convert", "./hf/", "link/./out//", cwd=folder)
    assert f"load_parameters_path={folder}/link/out/0/items" in shlex.split(done.stdout)
    validate(f"{folder}/link/../disk/out/", "--reference", f"{folder}/hf/.", "--checks=compare")
    message = run("inspect", unicodedata.normalize(other, f"{folder}/hf"), status=2).stderr
    assert f"{folder} does, with its accents in another Unicode form" in message


def test_report_and_logits_are_written_through_a_link(qwen, tmp_path):
    for name in ("report.json", "logits"):
        (tmp_path / f"real-{name}").write_text("stale")
        (tmp_path / name).symlink_to(f"real-{name}")
    run("validate", qwen.hf, "--checks=shapes", "--report", tmp_path / "report.json")
    assert json.loads((tmp_path / "real-report.json").read_text())["status"] == "SUCCESS"
    run("logits", qwen.hf, "--tokens=1", "--output", tmp_path / "logits")
    assert list(tensorferry.open(tmp_path / "real-logits")) == ["logits"]


@pytest.mark.parametrize(
    ("source", "report"), [("link", "hf/config.json"), ("hf", "link/config.json"), ("hf", "a.json")]
)
def test_no_link_leads_a_report_onto_an_input(qwen, source, report, tmp_path):
    (tmp_path / "link").symlink_to(copy_of(qwen.hf, tmp_path / "hf"))
    (tmp_path / "a.json").symlink_to("hf/config.json")
    done = run("validate", source, "--report", report, cwd=tmp_path, status=2)
    assert "overwrite an input" in done.stderr
    assert load_config(tmp_path / "hf") == load_config(qwen.hf)


def test_script_saved_on_windows(qwen, out):
    refused(qwen.hf, f"{out}\r", naming=["CRLF"])
