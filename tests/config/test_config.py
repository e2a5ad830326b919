"""`config show`: settings resolve as MaxText resolves them."""

import json
import os
import sys

import pytest
import yaml
from support import load_config, run


def show(*words, **variables):
    return json.loads(run("config", "show", *words, "--json", env=os.environ | variables).stdout)


def refusal(*words, **variables):
    return run("config", "show", *words, status=2, env=os.environ | variables).stderr


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("scale", "sizes"),
    [
        (1, [2048, 16, 7168, 16]),
        (2, [2048, 32, 14336, 16]),
        (4, [4096, 32, 14336, 16]),
        (8, [4096, 32, 14336, 32]),
    ],
)
def test_scale_doubles_the_sizes_in_turn(scale, sizes):
    shown = show(f"global_parameter_scale={scale}")
    assert [
        shown[k] for k in ("emb_dim", "num_query_heads", "mlp_dim", "num_decoder_layers")
    ] == sizes


def test_batches_follow_the_devices():
    shown = show("--devices", 8, "per_device_batch_size=0.5", "gradient_accumulation_steps=3")
    assert shown["micro_batch_size_to_train_on"] == 4
    assert shown["global_batch_size_to_train_on"] == 12
    assert shown["global_batch_size_to_load"] == 24
    assert (
        show("compile_topology=v5p-256", "compile_topology_num_slices=2")["num_target_devices"]
        == 256
    )


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("scan_layers=no", False),
        ("scan_layers=Off", False),
        ("steps=1_000", 1000),
        ("steps=010", 8),
        ("steps='12'", 12),
        ("learning_rate=1e-3", 0.001),
        ("run_name='123'", "123"),
        ("run_name=08", "08"),
        ("remat_policy=None", None),
        ("mlp_activations=[gelu, linear]", ["gelu", "linear"]),
        ("train_data_columns=text", ["text"]),
        ("lora.lora_rank=4", 4),
        ("prompt=naïve 日本語", "naïve 日本語"),
    ],
)
def test_values_are_read_as_yaml(word, value):
    shown = show("steps=5", word)[word.split("=")[0]]
    assert (shown, type(shown)) == (value, type(value))


@pytest.mark.parametrize(
    ("words", "naming"),
    [
        (["run_name=123"], "must be text"),
        (["steps=2.5"], "whole number"),
        (["dropout_rate=2"], "<=1.0"),
        (["weight_dtype=bfloat"], "Did you mean bfloat16?"),
        (["global_parameter_scale=3"], "power of two"),
        (["per_device_batchsize=1"], "Did you mean per_device_batch_size?"),
        (["lora_rank=4"], "Did you mean lora.lora_rank?"),
        (["lora.lora_rnk=4"], "Did you mean lora.lora_rank?"),
        (["model_name=lama3.1-8b"], "Did you mean llama3.1-8b?"),
        (["num_batches=4"], "--trainer rl"),
        (["--steps=4"], "--steps"),
        (["model_name=llama3.1-8b", "base_emb_dim=64"], "override_model_config=true"),
        (["model_name=gemma4-e2b"], "scan_layers=false"),
        (["model_name=llama2-7b", "use_multimodal=true"], "gemma3-4b"),
        (["model_name=mixtral-8x7b", "override_model_config=true", "base_mlp_dim=8"], "base_moe"),
        (["--trainer", "rl", "num_vocab_tiling=2"], "num_vocab_tiling"),
    ],
)
def test_what_maxtext_refuses_is_refused(words, naming):
    assert naming in refusal(*words)


def test_later_sources_win_and_each_is_named(tmp_path):
    first = write(
        tmp_path / "first.yml",
        "base_config: base.yml\nsteps: 1\nlog_period: 1\nlora: {lora_rank: 2}\n",
    )
    file = write(
        tmp_path / "run.yml",
        "base_config: first.yml\nsteps: 2\nmodel_name: qwen3-8b\nlora: {lora_alpha: 3}\n",
    )
    shown = show(file, "--origins", "max_target_length=64", M_LEARNING_RATE="0.5")
    expected = {
        "packing": (True, "base.yml"),
        "log_period": (1, str(first)),
        "lora.lora_rank": (2, str(first)),
        "lora.lora_alpha": (3, str(file)),
        "steps": (2, str(file)),
        "base_emb_dim": (4096, "models/qwen3-8b.yml"),
        "max_target_length": (64, "argument"),
        "learning_rate": (0.5, "M_LEARNING_RATE"),
        "emb_dim": (4096, "derived"),
    }
    assert {key: (shown[key]["value"], shown[key]["origin"]) for key in expected} == expected


def test_text_is_yaml_for_the_same_values():
    words = ["--trainer", "rl", "model_name=qwen3-8b", "run_name='1.0'", "learning_rate=0.5"]
    text, shown = yaml.safe_load(run("config", "show", *words, "--origins").stdout), show(*words)
    assert text.keys() == shown.keys()
    for key in ("run_name", "logical_axis_rules", "generation_configs", "reasoning_end_token"):
        assert text[key] == shown[key]


def test_model_file_overrides_a_yml_with_a_warning(tmp_path):
    file = write(tmp_path / "run.yml", "base_config: base.yml\nbase_emb_dim: 64\nhead_dim: 128\n")
    done = run("config", "show", file, "model_name=llama3.1-8b", "--json")
    assert json.loads(done.stdout)["emb_dim"] == 4096
    assert "base_emb_dim" in done.stderr and "head_dim" not in done.stderr
    assert run("config", "show", "--trainer", "sft", "model_name=llama3.1-8b").stderr == ""


def test_conflicts():
    llama = "model_name=llama3.1-8b"
    assert show(llama, "base_emb_dim=4096.0")["emb_dim"] == 4096
    assert show(llama, "base_emb_dim=64", "override_model_config=true")["emb_dim"] == 64
    assert "both" in refusal("steps=3", M_STEPS="3")
    assert "both" in refusal(llama, M_BASE_EMB_DIM="4096")
    assert "both" in refusal(llama, M_BASE_EMB_DIM="64", M_OVERRIDE_MODEL_CONFIG="true")
    assert show(llama, "override_model_config=true", M_BASE_EMB_DIM="64")["emb_dim"] == 64


def test_variables_take_the_type_of_the_present_value():
    shown = show(M_SCAN_LAYERS="N", M_RUN_NAME="123", M_STEPS="010")
    assert (shown["scan_layers"], shown["run_name"], shown["steps"]) == (False, "123", 10)
    assert "true or false" in refusal(M_SCAN_LAYERS="off")
    assert "list" in refusal(M_MESH_AXES="[data]")


@pytest.mark.parametrize(
    ("words", "variables", "warning"),
    [
        ([], {"M_MODEL_NAME": "llama3.1-8b"}, "changes only the name"),
        (["emb_dim=64"], {}, "Set base_emb_dim"),
        ([], {"M_STEPZ": "4"}, "Did you mean M_STEPS?"),
        (["dpo.dpo_bta=1"], {}, "Did you mean dpo.dpo_beta?"),
    ],
)
def test_what_maxtext_drops_gets_a_warning(words, variables, warning):
    done = run("config", "show", *words, "--json", env=os.environ | variables)
    assert json.loads(done.stdout)["emb_dim"] == 2048
    assert warning in done.stderr


def test_rules_merge_by_name_unless_a_file_or_a_flag_replaces_them(tmp_path):
    rule = "logical_axis_rules=[[embed,[tensor]]]"
    merged = show(rule)["logical_axis_rules"]
    assert [r for r in merged if r[0] == "embed"] == merged[-1:] == [["embed", ["tensor"]]]
    assert len(merged) > 50
    assert show(rule, "override_logical_axis_rules=true")["logical_axis_rules"] == merged[-1:]
    file = write(tmp_path / "a.yml", "base_config: base.yml\n" + rule.replace("=", ": "))
    assert show(file)["logical_axis_rules"] == merged[-1:]
    assert show("custom_mesh_and_rule=pure-fsdp")["ici_parallelism"] == [-1]


def test_only_a_custom_mesh_chooses_the_context_axis():
    assert show("context_sharding=expert")["context_sharding"] == "expert"
    assert show("logical_axis_rules=[[activation_length,[data]]]")["context_sharding"] == "context"
    assert show("custom_mesh_and_rule=ep-as-cp")["context_sharding"] == "expert"


def test_rules_about_models_hold_for_those_that_are_built_in():
    assert "smallest compress ratio >= 4" in refusal("compress_ratios=[0,2,8]")
    assert "model_name=llama2-7b" in refusal("model_name=llama2-7b", "use_multimodal=true")


def test_each_trainer_has_its_own_file():
    assert show("--trainer", "sft")["use_sft"] is True
    rl = show("--trainer", "rl", "model_name=qwen3-8b", "num_generations=5", "solution_end_token=x")
    assert rl["tensors_to_offload"] == [
        "decoder_layer_input",
        "query_proj",
        "key_proj",
        "value_proj",
    ]
    assert (rl["weight_dtype"], rl["rl.num_generations"], rl["steps"]) == ("bfloat16", 5, 4)
    assert rl["solution_end_token"] == "x"
    file = "src/maxtext/configs/post_train/rl.yml"
    assert show(file)["weight_dtype"] == "bfloat16"
    assert "pretrain trainer" in refusal(file, "--trainer", "pretrain")


TYPES = '''
ModelName = Literal["default",  # A comment, with a "quote.
    "new-1b", "llama2-7b"]
class Colour(str, Enum):
  RED = "red"
  BLUE = "blue"
class Run(BaseModel):
  """x: int = 3"""
  model_name: ModelName = Field("default", description="a, b = c")
  colour: Colour = Field(
      Colour.BLUE)
  shade: Literal[""] | Colour = Field("")
  recipe: Literal["none", "fp8"] = Field("none")
  depth: None | int = Field(default=3, ge=1)
  global_parameter_scale: int = 1
  base_emb_dim: int = 1
  emb_dim: None | int = Field(None)
  logical_axis_rules: Any = Field([])
  base_output_directory: str = ""
class MaxTextConfig(Run):
  def validate(self):
    local: int = 4
'''


def test_a_maxtext_on_disk_supplies_its_own_files_and_keys(tmp_path):
    configs = tmp_path / "checkout/src/maxtext/configs"
    write(configs / "types.py", TYPES)
    write(configs / "../common/common_types.py", "Colour = int\n")
    write(configs / "models/deprecated/new-1b.yml", "base_emb_dim: 77\n")
    base = write(configs / "base.yml", "base_emb_dim: 5\nshade: ''\n")
    assert show(base, "model_name=new-1b")["emb_dim"] == 77
    shown = show(base)
    assert (shown["emb_dim"], shown["colour"], shown["depth"]) == (5, "blue", 3)
    assert not {"x", "local", "steps"} & shown.keys()
    assert show(base, "recipe=none")["recipe"] == "none"
    assert "one of" in refusal(base, "colour=green")
    assert ">=1" in refusal(base, "depth=0")


@pytest.mark.parametrize(
    ("types", "python", "why"),
    [(TYPES, "/nowhere/python", "TENSORFERRY_PYTHON"), ("class (", sys.executable, "SyntaxError")],
)
def test_unread_declarations_leave_the_built_in_schema_and_a_note(tmp_path, types, python, why):
    write(tmp_path / "configs/types.py", types)
    base = write(tmp_path / "configs/base.yml", "base_emb_dim: 5\nshade: ''\n")
    variables = os.environ | {"TENSORFERRY_PYTHON": python}
    done = run("config", "show", base, "--json", env=variables)
    shown = json.loads(done.stdout)
    assert (shown["emb_dim"], shown["shade"], "steps" in shown) == (5, "", True)
    assert "built-in schema" in done.stderr and why in done.stderr
    assert why in refusal(base, "colour=red", TENSORFERRY_PYTHON=python)
    assert run("blueprint", base, "model_name=qwen3-4b", env=variables).stderr == ""


def test_references_and_merge_keys(tmp_path):
    text = "base_config: base.yml\n<<: {steps: 3, log_period: 2}\nsteps: 4\n"
    text += "run_name: ${oc.env:WHO}-${steps}\n"
    shown = show(write(tmp_path / "a.yml", text), WHO="me")
    assert (shown["run_name"], shown["log_period"]) == ("me-4", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(tmp_path, encoding):
    (tmp_path / "a.yml").write_bytes("base_config: base.yml\r\nsteps: 3\r\n".encode(encoding))
    assert show(tmp_path / "a.yml")["steps"] == 3


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(28)
)


@pytest.mark.parametrize("action", ["show", "check"])
@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("steps: 1\n  oops: 2\n", "line 2, column 7"),
        ("steps: 1\nsteps: 2\n", "line 2, column 1"),
        ("base_config: b.yml\n", "cycle"),
        ("base_config: nowhere.yml\n", "nowhere.yml"),
        ("- a\n", "key: value"),
        (BOMB, "aliases"),
        ("a: &a [*a]\n", "aliases"),
    ],
)
def test_bad_files_are_refused(tmp_path, action, text, naming):
    write(tmp_path / "b.yml", "base_config: ./a.yml\n")
    message = run("config", action, write(tmp_path / "a.yml", text), status=2, timeout=20).stderr
    assert naming in message and "a.yml" in message


def test_a_reference_to_itself_is_refused():
    assert "refers to itself" in refusal("run_name=a${run_name}")


def test_tokens_are_never_shown(tmp_path):
    file = write(tmp_path / "a.yml", "base_config: base.yml\nhf_access_token: s3cret\n")
    for words in ([file], [file, "--json"], ["hf_access_token=s3cret"], []):
        done = run("config", "show", *words, env=os.environ | {"HF_TOKEN": "s3cret"})
        assert "s3cret" not in done.stdout + done.stderr and "(hidden)" in done.stdout


def test_convert_shares_the_resolver(golden, tmp_path):
    def theta(name, *words, **variables):
        source = golden("mistral") / "scanned"
        done = run("convert", source, tmp_path / name, *words, env=os.environ | variables)
        return load_config(tmp_path / name)["rope_theta"], done.stderr

    model = "model_name=mistral-7b"
    assert theta("a", model, M_ROPE_MAX_TIMESCALE="300")[0] == 300
    assert theta("b", model, "rope_max_timescale=0400")[0] == 256
    file = write(tmp_path / "run.yml", "base_config: base.yml\nrope_max_timescale: 5\n")
    value, messages = theta("c", file, model)
    assert value == 1e6 and "will use rope_max_timescale=1000000" in messages
    sizes = dict(emb_dim=40, mlp_dim=56, num_decoder_layers=3, num_kv_heads=2, num_query_heads=6)
    own = {f"base_{key}": size for key, size in sizes.items()}
    own |= {"decoder_block": "mistral", "head_dim": 8, "vocab_size": 112, "rope_max_timescale": 700}
    write(tmp_path / "models/mistral-7b.yml", yaml.safe_dump(own))
    assert theta("d", file, model)[0] == 700
