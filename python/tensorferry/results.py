"""What the functions that mirror commands return."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["SUCCESS", "FAILURE", "SKIPPED"]


def _one_line(text: str) -> str:
    """Names come from files, and must not drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Record(dict[str, Any]):
    """A command's JSON. Every field is a key, and also an attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}") from None


class Finding(_Record):
    """One thing that a check found, and how to mend it."""

    check: str
    severity: Literal["error", "warning"]
    code: str
    tensor: str | None
    layer: int | None
    message: str
    fix: str


class Check(_Record):
    """One check's outcome. A skipped check says why in its summary, and has not passed."""

    name: str
    status: Status
    summary: str


class Change(_Record):
    """How far one weight of one layer moved: the norm of its change, over the norm that it had.

    That is 0 for a frozen weight, 1 for one that started as zeros, and None where values are not
    finite.
    """

    tensor: str
    layer: int | None
    kind: str
    relative_change: float | None


class Report(_Record):
    """The outcome of `validate`, `diff` or `check_config`. True only if no check found an error."""

    status: Status
    checks: list[Check]
    findings: list[Finding]
    changes: list[Change]  # Only of `diff(changes=True)`.

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self["checks"] = [Check(check) for check in fields["checks"]]
        self["findings"] = [Finding(finding) for finding in fields["findings"]]
        if "changes" in fields:
            self["changes"] = [Change(change) for change in fields["changes"]]

    def __bool__(self) -> bool:
        return self.status == "SUCCESS"

    def __str__(self) -> str:
        lines = [f"{check.name}: {check.status}, {check.summary}" for check in self.checks]
        for finding in self.findings:
            lines += [f"{finding.severity} [{finding.code}] {finding.message}", f"  {finding.fix}"]
        return "\n".join(map(_one_line, [*lines, self.status]))


class Inspection(_Record):
    """What a checkpoint's metadata shows.

    `tensors` has a dtype and a shape by name, and `settings` a value and an origin. `steps` are
    those of the checkpoint's run, and `run_settings` is the file that its settings were read from.
    """

    path: str
    format: str
    encoding: str
    layout: str | None
    scanned: bool | None
    step: int | None
    steps: list[int]
    run_settings: str | None
    base: str | None
    settings: dict[str, dict[str, Any]]
    family: str | None
    models: list[str]
    parameters: int
    bytes: int
    tensors: dict[str, dict[str, Any]]


class Conversion(_Record):
    """What `convert` wrote, or in a dry run would write.

    `written` is false for a dry run and for a part. `resumed_bytes` were already staged by earlier
    runs. `maxtext_arguments` are the settings with which MaxText loads the result, as one line.
    `kept_precision` names the tensors that `dtype` would have damaged, and that were not cast.
    `part_bytes` are this run's share. A dry run states the `requests` to a bucket, and the
    `temporary_bytes` there or on a mount.
    """

    destination: str
    written: bool
    tensors: dict[str, dict[str, Any]]
    bytes: int
    resumed_bytes: int
    scratch_bytes: int
    memory_bytes: int
    part_bytes: int
    requests: int | None
    temporary_bytes: int | None
    maxtext_arguments: str | None
    kept_precision: list[str]


class Model(_Record):
    """A MaxText model, and the commands that support it."""

    name: str
    family: str
    parameters: int
    supports: list[str]


class Perplexity(_Record):
    """The exponential of `loss`, the mean over every token after the first.

    The `tokens` were run in `windows` of up to `context` each.
    """

    perplexity: float
    loss: float
    tokens: int
    context: int
    windows: int

    def __float__(self) -> float:
        return self.perplexity


@dataclass(frozen=True)
class Generation:
    """The prompt's ids and the new ones. `text` is that of the new ones, if the prompt was text."""

    prompt: list[int]
    tokens: list[int]
    text: str | None
