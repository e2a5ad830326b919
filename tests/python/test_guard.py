"""`guard tags` and `guard drift`."""

import json
import textwrap

import pytest
import yaml
from support import ROOT
from tensorferry import guard


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return name

    return write


def ids(report):
    return [finding.id for finding in report.findings if finding.severity == "error"]


def test_every_form_of_call_is_found_and_nothing_is_run(write, capsys):
    write(
        "src/a.py",
        '''
        raise SystemExit("ran")
        from jax.ad_checkpoint import checkpoint_name, checkpoint_name as tag
        x = checkpoint_name(x, "plain")
        x = jax.ad_checkpoint.checkpoint_name(x, name="keyword")
        def f(x):
            """checkpoint_name(x, "docstring")"""
            # checkpoint_name(x, "comment")
            return tag(
                tag(x, "inner"), "outer")
        x = checkpoint_name(x, "mlp" + name)
        x = checkpoint_name(x, f"{name}")
        x = other_checkpoint_name(x, "other")
        type Pair = tuple[int, int]
        print(f"{x["key"]}")
        ''',
    )
    write("src/b.py", 'tag(x, "no alias here")')
    assert guard.main(["tags", "src", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    lines = {"plain": 3, "keyword": 4, "outer": 8, "inner": 9}
    assert found["tags"] == {tag: [f"src/a.py:{line}"] for tag, line in lines.items()}
    assert found["dynamic"] == ["src/a.py:10", "src/a.py:11"]


def write_maxtext(write, rl, emitted="decoder_layer_input query_proj kv_proj mlpwo"):
    keys = ["decoder_layer_input", "query_proj", "kv_proj", "mlpwo"]
    fields = "".join(f"  {key}: RematLocation = Field()\n" for key in keys)
    lists = [
        f"class {name}:\n  def derive(self):\n    tensors = {names.split()}\n"
        for name, names in (("Train", " ".join(keys)), ("RL", rl))
    ]
    write("src/types.py", f"class RematAndOffload:\n{fields}{''.join(lists)}")
    write("src/policy.py", "names = ['query_proj', 'kv_proj']")
    write("src/model.py", "".join(f"checkpoint_name(x, {tag!r})\n" for tag in emitted.split()))


def test_lists_that_agree_pass(write):
    write_maxtext(write, "decoder_layer_input query_proj kv_proj mlpwo")
    report = guard.tags("src")
    report.check()
    assert [copy.name for copy in report.copies] == ["Train.derive", "RL.derive"]


def test_a_shorter_copy_and_a_name_without_a_call_fail_until_accepted(write):
    write_maxtext(
        write, "decoder_layer_input query_proj mlpwo", "decoder_layer_input query_proj kv_proj"
    )
    expected = ["no-call:mlpwo", "copy-differs:RL.derive:kv_proj"]
    assert ids(guard.tags("src")) == expected
    with pytest.raises(AssertionError, match="lacks kv_proj"):
        guard.tags("src").check()
    assert guard.main(["tags", "src", "--accept", expected[0]]) == 1
    write("pyproject.toml", f"[tool.tensorferry.guard.tags]\naccept = {[*expected, 'gone']}")
    report = guard.tags("src")
    assert report.ok and len(report.accepted) == 2
    assert [finding.code for finding in report.findings] == ["stale"]


@pytest.mark.parametrize("broken", [b"def f(:\n", b"checkpoint_name(\n", b"\0", b"x = '\xff'"])
def test_a_file_that_does_not_parse_fails_but_the_scan_goes_on(write, tmp_path, broken):
    write("src/z.py", 'checkpoint_name(x, "later")')
    (tmp_path / "src/a.py").write_bytes(broken)
    report = guard.tags("src", accept=[""])
    assert not report.ok and list(report.tags) == ["later"]
    assert "a.py" in report.findings[0].message
    assert not guard.drift("src/a.py", "src/z.py").ok


def test_files_from_windows_parse(write, tmp_path):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfx = 1\r\ncheckpoint_name(x, 'a')\r\n")
    assert guard.tags(".").tags == {"a": ["a.py:2"]}


ORIGINAL = """
import functools
NAMES = ("wi", "wo")
UNUSED = 1
def helper(name):
    return name in NAMES
@functools.cache
def align(x, lanes=128, *, pad=True):
    UNUSED = 2
    return helper(x) * lanes + UNUSED
class Box:
    def get(self):
        return self.size()
    def size(self):
        return 1
"""


def test_formatting_comments_and_docstrings_do_not_count(write):
    other = ORIGINAL.replace('"wi", "wo"', "\n  'wi',  # Up.\n  u'wo',\n").replace("128", "0x80")
    other = other.replace("    return name", '    """Doc."""\n    return name')
    report = guard.drift(write("a.py", ORIGINAL), write("b.py", other + "extra = 1\n"))
    assert report.findings == [] and list(report.symbols) == [
        "NAMES",
        "UNUSED",
        "helper",
        "align",
        "Box",
    ]


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("def align", "def aligned", ["missing"]),
        ("(x, lanes", "(x, y, lanes", ["parameters"]),
        ("128", "256", ["defaults"]),
        ("pad=True", "pad=1", ["defaults"]),
        ("@functools.cache\n", "", ["decorators"]),
        ("* lanes", "// lanes", ["body"]),
        ("name in", "name not in", ["uses helper"]),
        ('"wi", "wo"', '"wi",', ["uses NAMES"]),
        ("UNUSED = 1", "NAMES += ('x',)", ["uses NAMES"]),
        ("UNUSED = 1", "UNUSED = 3", []),
    ],
)
def test_each_kind_of_drift(write, old, new, found):
    a, b = write("a.py", ORIGINAL), write("b.py", ORIGINAL.replace(old, new))
    assert guard.drift(a, b, symbols=["align"]).symbols == {"align": found}
    assert guard.main(["drift", a, b, "--symbols", "align"]) == (1 if found else 0)


@pytest.mark.parametrize(
    ("ours", "theirs", "passes"),
    [
        ("from .utils import pad as op", "from tunix.utils import pad as op", True),
        ("from utils import pad as op", "from utils import repeat as op", False),
        ("import numpy as op", "import jax.numpy as op", False),
    ],
)
def test_an_import_may_move_but_not_change(write, ours, theirs, passes):
    body = "\ndef grow(x):\n    return op(x)\n"
    assert guard.drift(write("a.py", ours + body), write("b.py", theirs + body)).ok == passes


def test_methods_and_renamed_symbols(write):
    other = ORIGINAL.replace("def align", "def aligned").replace("return 1", "return 2")
    report = guard.drift(
        write("a.py", ORIGINAL), write("b.py", other), symbols=["align=aligned", "Box.get"]
    )
    assert report.symbols == {"align": [], "Box.get": ["uses Box.size"]}


def test_pairs_and_accepted_differences_live_in_pyproject(write):
    write("a.py", ORIGINAL)
    write("src/upstream/b.py", ORIGINAL.replace("128", "256"))
    pair = '[[tool.tensorferry.guard.drift]]\na = "a.py"\nb = "upstream.b"\nsymbols = ["align"]\n'
    write("pyproject.toml", pair)
    write("pyproject.toml", f"{pair}accept = {ids(guard.drift_pairs())}")
    assert guard.main(["drift"]) == 0
    assert guard.drift("a.py", "src/upstream/b.py").ok
    write("src/upstream/b.py", ORIGINAL.replace("128", "512"))
    assert guard.main(["drift"]) == 1


@pytest.mark.parametrize(
    ("words", "table", "naming"),
    [
        ("tags nowhere", "", "nowhere"),
        ("drift a.py nowhere.py", "", "nowhere.py"),
        ("drift", "", "pyproject.toml"),
        ("tags .", "[tool.tensorferry.guard.tags]\nacept = []", "acept"),
        ("tags .", "[tool", "pyproject.toml"),
    ],
)
def test_bad_usage(write, capsys, words, table, naming):
    write("a.py", ORIGINAL)
    write("pyproject.toml", table)
    assert guard.main(words.split()) == 2
    assert naming in capsys.readouterr().err


def test_the_hooks_run_the_guards(write):
    write_maxtext(write, "decoder_layer_input query_proj mlpwo")
    write(
        "pyproject.toml", '[[tool.tensorferry.guard.drift]]\na = "src/types.py"\nb = "src/model.py"'
    )
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert [guard.main(hook["entry"].split()[2:] + hook.get("args", [])) for hook in hooks] == [
        1,
        1,
    ]
