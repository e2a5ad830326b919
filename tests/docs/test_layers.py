from scripts.check_layers import violations

TABLE = "| Folder | Job |\n|---|---|\n| `base` | |\n| `mesh`, `moe` | |\n| `cli` | |\n\nMore.\n"


def test_only_includes_from_above_pass(tmp_path):
    files = {
        "docs/architecture.md": TABLE,
        "src/cli/good.cc": '#include "cli/a.h"\n#include "base/a.h"\n#include "hwy/a.h"\n',
        "src/base/upward.h": '#include "cli/a.h"\n',
        "src/mesh/deep/sideways.cc": '#include "moe/a.h"\n',
        "src/new/unlisted.cc": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    blamed = [line.split()[0].rstrip(":") for line in violations(tmp_path)]
    assert blamed == list(files)[2:]
