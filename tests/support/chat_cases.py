"""Tokenizers with a chat template, in each place and form that transformers keeps one."""

import json
import string

PROMPT = ' Is <b> & "é" {{ 2 }}?\nSay so. '
NAMES = ["<unk>", "<s>", "</s>", "<turn>", *string.ascii_letters, *'0123456789 \n<>&"é{}[]?.,:|/']
PLAIN = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}:{{ m.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}<turn>assistant:{% endif %}"
)
OTHER = "other:" + PLAIN
# What published templates rely on.
DEMANDING = """\
{%- macro show(message) %}
  {{- message.content | trim }}
{%- endmacro %}
{% set state = namespace(seen=0) %}
{% if tools is not none or documents %}{{ raise_exception("no tools") }}{% endif %}
  {% for message in messages[::-1] %}
    {% if message['role'] == 'system' %}{% continue %}{% endif %}
    {% set state.seen = state.seen + 1 %}
    {% generation %}
<turn>{{ show(message).split('?')[0].upper() }}{{ message | tojson }}
    {% endgeneration %}
    {% break %}
  {% endfor %}
{{ state.seen }}{{ strftime_now('%Y') | length }}{{ dict(b=1, a=[2]) | tojson(indent=1) }}
{% if enable_thinking is defined and not enable_thinking %}no{% endif %}
{{ pad_token }}{{ eos_token }}

"""
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
FLAGS = {"lstrip": False, "rstrip": False, "normalized": False, "single_word": False}
AS_OBJECTS = {
    name: {"__type": "AddedToken", "content": text, **FLAGS} for name, text in TOKENS.items()
}


def named(**templates):
    return [{"name": name, "template": text} for name, text in templates.items()]


def tokenizer(added=4):
    """It puts <s> before a plain text, which a chat must not get twice."""
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"id": "A", "type_id": 0}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": name, "special": True, **FLAGS}
            for number, name in enumerate(NAMES[:added])
        ],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, {"Sequence": text}],
            "pair": [start, {"Sequence": text}, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Fuse"},
        "model": {
            "type": "BPE",
            "vocab": {name: number for number, name in enumerate(NAMES)},
            "merges": [],
            "unk_token": "<unk>",
        },
    }


CONFIG, JINJA = "tokenizer_config.json", "chat_template.jinja"
CASES = {
    "config": {CONFIG: TOKENS | {"chat_template": PLAIN}},
    "jinja": {JINJA: PLAIN + "\n"},
    "jinja-over-config": {JINJA: OTHER, CONFIG: TOKENS | {"chat_template": PLAIN}},
    "list": {CONFIG: TOKENS | {"chat_template": named(tool_use=PLAIN, default=OTHER)}},
    "additional": {JINJA: OTHER, "additional_chat_templates/tool_use.jinja": PLAIN},
    "demanding": {JINJA: DEMANDING},
    "demanding-crlf": {JINJA: DEMANDING.replace("\n", "\r\n")},
    "token-objects": {JINJA: PLAIN, CONFIG: AS_OBJECTS},
    "tokens-map": {JINJA: PLAIN, "special_tokens_map.json": {"eos_token": "<unk>"}},
    "model-token": {
        JINJA: "{{ image_token }}" + PLAIN,
        CONFIG: TOKENS | {"extra_special_tokens": {"image_token": "<turn>"}},
    },
    "tokens-only-in-config": {
        JINJA: PLAIN,
        "tokenizer.json": tokenizer(added=0),
        CONFIG: TOKENS | {"additional_special_tokens": ["<turn>"]},
    },
    "numbered-tokens": {
        JINJA: PLAIN + "<new>",
        CONFIG: TOKENS | {"added_tokens_decoder": {len(NAMES): {"content": "<new>", **FLAGS}}},
    },
    # Only a processor reads these two.
    "processor-json": {"chat_template.json": {"chat_template": OTHER}},
    "processor-config": {"processor_config.json": {"chat_template": OTHER}},
}


def write_case(folder, files):
    for name, content in ({"tokenizer.json": tokenizer(), CONFIG: TOKENS} | files).items():
        if name == CONFIG:
            content = {"tokenizer_class": "PreTrainedTokenizerFast"} | content
        if isinstance(content, dict):
            content = json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
