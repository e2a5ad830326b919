"""`generate --chat` gives the ids that transformers gave, and survives any template."""

import json

import pytest
import tensorferry
from chat_cases import CASES, CONFIG, JINJA, NAMES, PLAIN, PROMPT, TOKENS, named, write_case
from support import DATA, copy_of, run

ANSWERS = json.loads((DATA / "chat-ids.json").read_text())


@pytest.fixture
def model(golden, tmp_path):
    return copy_of(golden("qwen3").hf, tmp_path / "model")


def chat(model, *words, status=0):
    done = run("generate", model, "--chat", "--prompt", PROMPT, "--json", *words, status=status)
    return done.stderr if status else json.loads(done.stdout)["prompt"]


@pytest.mark.parametrize("case", CASES)
def test_the_ids_are_those_of_transformers(model, case):
    assert chat(write_case(model, CASES[case])) == ANSWERS[case]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_template_that_an_editor_saved(model, encoding):
    assert chat(write_case(model, {JINJA: (PLAIN + "\r\n").encode(encoding)})) == ANSWERS["jinja"]


def test_an_import_keeps_its_template_and_python_applies_it(model, out):
    run("convert", write_case(model, CASES["demanding"]), out)
    with pytest.warns(tensorferry.TensorferryWarning, match="changes the prompt"):
        answer = tensorferry.generate(out, prompt=PROMPT, chat=True, max_tokens=3, no_stop=True)
    assert answer.prompt == ANSWERS["demanding"]
    assert answer.tokens == tensorferry.generate(model, answer.prompt, no_stop=True).tokens[:3]


def test_without_chat_no_template_is_applied(model):
    plain = tensorferry.generate(write_case(model, CASES["config"]), prompt="ab")
    assert plain.prompt == [NAMES.index(name) for name in ("<s>", "a", "b")]
    assert (
        "--chat needs --prompt" in run("generate", model, "--chat", "--tokens", 1, status=2).stderr
    )


def test_a_missing_template_can_come_from_another_folder(model, tmp_path):
    assert "--chat needs a chat template" in chat(write_case(model, {}), status=2)
    other = write_case(tmp_path / "other", CASES["list"])
    assert chat(model, "--tokenizer", other) == ANSWERS["list"]


def test_named_templates_need_a_default(model):
    write_case(model, {CONFIG: TOKENS | {"chat_template": named(rag=PLAIN, tool_use=PLAIN)}})
    assert "named rag, tool_use, but no default" in chat(model, status=2)
    (model / JINJA).write_text(PLAIN)
    assert chat(model) == ANSWERS["jinja"]


ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}X{% endfor %}{% endfor %}"
BAD_TEMPLATES = {
    "broken": ("a\n{% for m in messages %}", "is not valid Jinja at line 2"),
    "unknown-filter": ("{{ messages | shout }}", "No filter named 'shout'"),
    "refusing": ("{{ raise_exception('Give a system message.') }}", "Give a system message. Mend"),
    "empty": ("{% if false %}a{% endif %}", "gives no text"),
    "private-attribute": ("{{ messages.__class__ }}", "is unsafe"),
    "changing-its-input": ("{{ messages.append(1) }}", "is unsafe"),
    "including": ("{% include 'config.json' %}", "failed"),
    "endless": (ENDLESS.replace("X", ""), "did not end within 3 seconds"),
    "endless-text": (ENDLESS.replace("X", "x" * 99), "adds more than 1,048,576 characters"),
    "recursive": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself without end"),
    "huge": ("{{ 'x' * (messages | length) * 10**10 }}", "needs more than 512 MiB"),
}


@pytest.mark.parametrize("case", BAD_TEMPLATES)
def test_a_bad_template_is_named_with_its_fault(model, case):
    template, fault = BAD_TEMPLATES[case]
    message = chat(write_case(model, {JINJA: template}), status=2)
    assert fault in message and str(model / JINJA) in message and "Traceback" not in message


def test_without_jinja_the_error_says_what_to_install(model, tmp_path, monkeypatch):
    (tmp_path / "jinja2.py").write_text("raise ModuleNotFoundError('No module named jinja2')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "pip install jinja2" in chat(write_case(model, CASES["jinja"]), status=3)
