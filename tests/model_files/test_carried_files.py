"""What MaxText has no setting for survives a round trip, and is compared."""

import json

import pytest
from support import edited_hf, load_config, load_hf, refused, run, save_hf, validate

CONFIG = ["--checks", "config"]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
CANCELS_GAIN = 0.8782488562869419


def with_files(source, folder, files, **config):
    edited_hf(source, folder, **config)
    for name, content in ({"tokenizer_config.json": {}} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_bytes(text.encode())
    return folder


def findings(subject, reference, status=0):
    report = validate(subject, "--reference", reference, *CONFIG, status=status)
    return [(finding["code"], finding["severity"]) for finding in report["findings"]]


def round_trip(source, tmp_path, *export_words):
    imported = run("convert", source, tmp_path / "maxtext")
    exported = run("convert", tmp_path / "maxtext", tmp_path / "back", *export_words)
    return tmp_path / "back", imported.stderr + exported.stderr


def inline(template):
    return {"tokenizer_config.json": {"chat_template": template}}


def listed(**templates):
    return inline([{"name": name, "template": text} for name, text in templates.items()])


def jinja(text):
    return {"chat_template.jinja": text}


def legacy(text):
    return {"chat_template.json": {"chat_template": text}}


TOOLS = {"additional_chat_templates/tool_use.jinja": "T"}
DIFFERS = [("tokenizer-differs", "error")]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({}, jinja("A"), DIFFERS),
        ({}, inline("A"), DIFFERS),
        ({}, legacy("A"), DIFFERS),
        (inline("B"), jinja("A"), DIFFERS),
        (inline("B"), inline("A"), DIFFERS),
        (legacy("B"), legacy("A"), DIFFERS),
        (jinja("B") | inline("A"), inline("A"), DIFFERS),
        (jinja("A") | legacy("B"), jinja("A"), DIFFERS),
        (jinja("A"), jinja("A") | TOOLS, DIFFERS),
        (
            jinja("A") | listed(default="A", tool_use="T"),
            listed(default="A", tool_use="T"),
            DIFFERS,
        ),
        (listed(default="A", tool_use="U"), listed(default="A", tool_use="T"), DIFFERS),
        (jinja("A"), {}, [("tokenizer-differs", "warning")]),
        (inline("A\nB"), jinja("A\r\nB\r\n"), []),
        (jinja("A") | inline("stale"), legacy("A"), []),
        (jinja("A") | TOOLS, listed(tool_use="T", default="A"), []),
        (inline({"default": "A"}), inline("A"), []),
        (inline(7), inline("A"), [("not-checked", "warning")]),
    ],
)
def test_effective_chat_template_is_compared(tiny, ours, theirs, expected, tmp_path):
    subject = with_files(tiny, tmp_path / "subject", ours)
    reference = with_files(tiny, tmp_path / "reference", theirs)
    assert findings(subject, reference, int(expected == DIFFERS)) == expected


def test_lost_template_is_mended_by_its_fix(tiny, tmp_path):
    reference = with_files(tiny, tmp_path / "reference", jinja("A") | TOOLS)
    bare, _ = round_trip(tiny, tmp_path)
    error = validate(bare, "--reference", reference, *CONFIG, status=1).errors[0]
    assert "lost" in error["message"] and "--tokenizer" in error["fix"]
    run("convert", tmp_path / "maxtext", bare, "--force", "--tokenizer", reference)
    assert findings(bare, reference) == []


def test_run_without_files_has_lost_no_template(golden, tmp_path):
    llama = golden("llama")
    reference = with_files(llama.hf, tmp_path / "reference", jinja("A"))
    report = validate(llama / "scanned", *llama.words, "--reference", reference, *CONFIG)
    assert report.beside_assumption == []
    assert "tokenizer and chat template" in report.check("config")["not_compared"]


AUTO_MAP = {"AutoModelForCausalLM": "modeling_x.X", "AutoConfig": "some/repo--configuration_y.Y"}
CODE = {
    "modeling_x.py": "import torch\nfrom .layers.mlp import Mlp\nfrom . import (\n  a,\n  b,\n)\n",
    "layers/__init__.py": "",
    "layers/mlp.py": "def f():\n    from ..c import g  # from .train import h\n",
    "a.py": "from .modeling_x import X\nfrom ..outside import y\n",
    "b.py": "",
    "c.py": "",
    "tokenization_x.py": "from .encoding_x import encode\n",
    "encoding_x.py": "import tables\n",
    "tables.py": "",
    "words.py": "",
}


@pytest.fixture
def coded(tiny, tmp_path):
    (tmp_path / "outside.py").touch()
    tokenizer = {"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["words.Words", None]}}}
    return with_files(tiny, tmp_path / "hf", CODE | tokenizer | {"train.py": ""}, auto_map=AUTO_MAP)


def code_in(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*.py")}


def test_remote_code_survives_with_what_it_imports(coded, tmp_path):
    back, _ = round_trip(coded, tmp_path)
    assert code_in(back) == CODE
    assert load_config(back)["auto_map"] == AUTO_MAP
    assert findings(back, coded) == findings(tmp_path / "maxtext", coded) == []


@pytest.mark.parametrize("name", ["modeling_x.py", "layers/mlp.py", "encoding_x.py"])
def test_remote_code_is_compared(coded, name, tmp_path):
    back, _ = round_trip(coded, tmp_path)
    (back / name).write_text("changed = True\n")
    assert findings(back, coded, 1) == [("remote-code", "error")]
    (back / name).unlink()
    assert findings(back, coded, 1) == [("remote-code", "error")]


def test_model_code_outlasts_another_tokenizer(tiny, coded, tmp_path):
    other = with_files(tiny, tmp_path / "other", {})
    back, _ = round_trip(coded, tmp_path, "--tokenizer", other)
    tokenizers = {"tokenization_x.py", "encoding_x.py", "tables.py", "words.py"}
    assert code_in(back).keys() == CODE.keys() - tokenizers


@pytest.mark.parametrize("family", ["llama", "deepseek3"])
def test_auto_map_names_only_code_that_is_there(golden, family, tmp_path):
    named = AUTO_MAP | {"AutoModel": "absent.Model"}
    source = edited_hf(golden(family).hf, tmp_path / "hf", auto_map=named)
    (source / "modeling_x.py").touch()
    back, said = round_trip(source, tmp_path)
    assert load_config(back)["auto_map"] == AUTO_MAP
    assert "absent.py" in said and "no tokenizer" in said


def test_dropped_auto_map_is_a_warning(tiny, coded):
    assert findings(tiny, coded) == [("remote-code", "warning")]


@pytest.mark.parametrize(
    ("ours", "theirs", "severities"),
    [
        (4096, 16384, ["error"]),
        (16384, 4096, ["warning"]),
        (None, 4096, ["error"]),
        (None, 2048, []),
    ],
)
def test_context_length_is_compared(tiny, ours, theirs, severities, tmp_path):
    subject = edited_hf(tiny, tmp_path / "a", **({"max_position_embeddings": ours} if ours else {}))
    reference = edited_hf(tiny, tmp_path / "b", max_position_embeddings=theirs)
    report = validate(subject, "--reference", reference, *CONFIG, status=severities.count("error"))
    assert [finding["severity"] for finding in report["findings"]] == severities
    assert all("max_position_embeddings" in finding["message"] for finding in report["findings"])
    assert "context length" not in report.check("config")["not_compared"]


def for_transformers4(source, folder, **scaling):
    config = load_config(source)
    parameters = config.pop("rope_parameters")
    config |= {"rope_theta": parameters.pop("rope_theta"), "transformers_version": "4.51.0"}
    return save_hf(folder, load_hf(source), config | {"rope_scaling": scaling or parameters})


def test_attn_factor_survives_and_is_compared(golden, tmp_path):
    source = for_transformers4(
        golden("qwen3").hf, tmp_path / "hf", **YARN, attn_factor=CANCELS_GAIN
    )
    back, said = round_trip(source, tmp_path)
    assert "rope_attention_scaling=false" in said and "transformers ignores it" in said
    for spelling in ("rope_scaling", "rope_parameters"):
        assert load_config(back)[spelling]["attn_factor"] == CANCELS_GAIN
    assert findings(back, source) == []
    lost = for_transformers4(golden("qwen3").hf, tmp_path / "lost", **YARN)
    assert (
        "attn_factor" in validate(lost, "--reference", source, *CONFIG, status=1).error["message"]
    )


def test_following_the_attn_factor_hint_cancels_the_gain_everywhere(golden, tmp_path, out):
    source = for_transformers4(
        golden("qwen3").hf, tmp_path / "hf", **YARN, attn_factor=CANCELS_GAIN
    )
    run("convert", source, tmp_path / "maxtext", "rope_attention_scaling=false")
    run("convert", tmp_path / "maxtext", out)
    scaling = load_config(out)["rope_scaling"]
    assert (scaling["attention_factor"], scaling["attn_factor"]) == (1, CANCELS_GAIN)


def test_key_of_a_changed_scaling_is_dropped_aloud(golden, tmp_path):
    source = for_transformers4(golden("qwen3").hf, tmp_path / "hf", **YARN, attn_factor=0.5)
    back, said = round_trip(source, tmp_path, "rope_factor=8")
    assert "leaving attn_factor" in said
    assert "attn_factor" not in (back / "config.json").read_text()


@pytest.mark.parametrize(
    ("family", "layers"),
    [
        ("qwen3", None),
        ("deepseek3", None),
        ("gemma3", "full_attention"),
        ("gemma3", "sliding_attention"),
    ],
)
def test_unknown_rope_key_survives_a_new_base(golden, family, layers, tmp_path):
    parameters = load_config(golden(family).hf)["rope_parameters"]
    (parameters[layers] if layers else parameters)["novel"] = [1, 2]
    source = edited_hf(golden(family).hf, tmp_path / "hf", rope_parameters=parameters)
    back, said = round_trip(source, tmp_path, "rope_max_timescale=123456")
    kept = load_config(back)["rope_parameters"]
    assert (kept[layers] if layers else kept)["novel"] == [1, 2]
    assert "novel" in said
    assert findings(golden(family).hf, source, 1) == [("config-mismatch", "error")]


def test_scaling_added_beside_rope_parameters_is_refused(golden, tmp_path, out):
    source = edited_hf(golden("qwen3").hf, tmp_path / "hf", rope_scaling=YARN)
    refused(source, out, naming=["uses 10000", 'Add "rope_theta": 1000000 beside rope_scaling'])
    mended = edited_hf(source, tmp_path / "mended", rope_theta=1000000)
    assert "rope_max_timescale" not in run("convert", mended, out).stdout  # The preset's 1e6.
    torn = edited_hf(mended, tmp_path / "torn", rope_scaling=YARN | {"rope_theta": 5e5})
    refused(torn, tmp_path / "other", naming=["rope_theta"])


@pytest.mark.parametrize("family", ["mixtral", "gemma3"])
def test_added_scaling_that_loses_no_base_is_read(golden, family, tmp_path):
    """Mixtral's default base is its own, and Gemma 3 merges the two members."""
    scaling = {"rope_type": "linear", "factor": 2.0}
    validate(
        edited_hf(golden(family).hf, tmp_path / "hf", rope_scaling=scaling), "--checks", "shapes"
    )


def test_rope_that_transformers_4_cannot_see(golden, tmp_path, out):
    only_5 = golden("llama").hf
    reference = for_transformers4(only_5, tmp_path / "reference")
    (warning,) = validate(only_5, "--reference", reference, *CONFIG)["findings"]
    assert (warning["code"], warning["severity"]) == ("rope-spelling", "warning")
    assert "rope_theta" in warning["message"] and "10000, not 500000" in warning["message"]
    run("convert", only_5, out, "--to", "hf")
    assert findings(out, reference) == findings(reference, only_5) == findings(only_5, out) == []
