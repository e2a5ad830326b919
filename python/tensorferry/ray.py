"""`convert` and `validate` on a Ray cluster.

Every node needs this package, and must see the same files at the same paths: use a bucket, the Hub
or a shared file system. Call `ray.init` first to choose the cluster. Beside the options of the
functions that they mirror, both take:

    parts       How many tasks share the work. By default, as many as the cluster runs at once,
                and more for a large checkpoint, so that a cluster that can grow does.
    threads     The CPUs of each task. By default, all those of the smallest node.
    retries     How often a task runs again after its worker, disk or network failed.
    ray_options Further options of each task, such as `resources` or `runtime_env`.

`memory` is that of each task. A task that has none of its own gets the caller's token and endpoint
for the Hub, and its `TENSORFERRY_GCS_TOKEN` and `GOOGLE_CLOUD_QUOTA_PROJECT`.
"""

import contextlib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tensorferry import _core, _shares, commands
from tensorferry._arguments import Path
from tensorferry.errors import Error, InputError, MachineError, TensorferryWarning, _pass_on
from tensorferry.results import Conversion, Report

__all__ = ["convert", "validate"]

_Call = tuple[Callable[..., Any], tuple[Any, ...]]
_DIVISIBLE = ("values", "compare")
# Minutes of work, which is what a new node takes to come up.
_PART_BYTES = 16 * 2**30
_MOST_PARTS_BY_SIZE = 64
_SECONDS_BEFORE_CANCEL = 10
_PARTS_FROM_NO_NODES = 8
_PASSED_ON = (
    "HF_ENDPOINT",
    "TENSORFERRY_GCS_TOKEN",
    "GOOGLE_CLOUD_QUOTA_PROJECT",
    "TENSORFERRY_MAXTEXT_VERSION",
)


def convert(
    src: Path,
    dst: Path,
    *,
    parts: int | None = None,
    threads: int | None = None,
    retries: int = 3,
    ray_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Conversion:
    """As `tensorferry.convert`, in parts. A part whose worker dies resumes on another."""
    _refuse(options, "part", "commit", "progress")
    cluster = _Cluster(parts, threads, retries, ray_options)
    paths = _absolute(src), _absolute(dst)
    options = options | {"threads": cluster.threads}

    def call(**flags: Any) -> _Call:
        return _convert, (*paths, options | flags)

    if options.get("dry_run"):
        return cluster.run([call()])[0]
    done = cluster.run([call(part=part) for part in cluster.parts_for(paths[0])])
    (result,) = cluster.run([call(commit=True)])
    result["resumed_bytes"] = sum(part.resumed_bytes for part in done)
    return result


def validate(
    path: Path | None = None,
    *,
    checks: str | Iterable[str] | None = None,
    parts: int | None = None,
    threads: int | None = None,
    retries: int = 3,
    ray_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Report:
    """As `tensorferry.validate`. Each check is a task; `values` and `compare` are `parts` each.

    The report is put together and written by a last task.
    """
    _refuse(options, "part", "merge", "progress")
    cluster = _Cluster(parts, threads, retries, ray_options)
    path = None if path is None else _absolute(path)
    listed = checks if isinstance(checks, str | None) else ",".join(checks)
    options = options | {"threads": cluster.threads, "checks": listed}
    if options.get("report"):
        options["report"] = _absolute(options["report"])
    # A check that the defaults leave out lacks its inputs, so its task ends at once.
    chosen = [name for name in _shares.CHECKS if listed is None or name in listed.lower()]
    # The forward pass is the longest task, so it starts first.
    shared = cluster.parts_for(path)
    tasks = [(c, p) for c in chosen[::-1] for p in (shared if c in _DIVISIBLE else ["1/1"])]
    shares = cluster.run([(_shares.measure, (path, *task, options)) for task in tasks])
    found = [(check, share) for (check, _), share in zip(tasks, shares, strict=True)]
    refused = {check for check, share in found if share is None}
    kept = [share for check, share in found if check not in refused]
    return cluster.run([(_shares.merge, (path, kept, options))])[0]


class _Secrets(dict[str, str]):
    """An argument of each task, since the dashboard shows a `runtime_env`."""

    def __repr__(self) -> str:
        return "(hidden)"


class _Cluster:
    def __init__(
        self,
        parts: int | None,
        threads: int | None,
        retries: int,
        ray_options: Mapping[str, Any] | None,
    ) -> None:
        for name, value in (("parts", parts), ("threads", threads)):
            if value is not None and (not isinstance(value, int) or value < 1):
                raise InputError(f"{name} must be a whole number above 0, not {value!r}.")
        try:
            import ray
        except ModuleNotFoundError as error:
            raise ImportError("This needs Ray: pip install 'tensorferry[ray]'") from error
        if not ray.is_initialized():
            ray.init()
        self._said: set[str] = set()
        found = {name: os.environ.get(name, "") for name in _PASSED_ON}
        found["HF_TOKEN"] = _core.storage.hub_token()
        self._variables = _Secrets({name: value for name, value in found.items() if value})
        options = {
            "max_retries": retries,
            "retry_exceptions": [MachineError],
            "scheduling_strategy": "SPREAD",
            **(ray_options or {}),
        }
        self._parts = parts
        self._least_parts = 1
        if not _node_cpus():
            # Only a waiting task brings up a node, and only a node tells how large they are.
            self._task = ray.remote(_as_the_caller).options(**{"num_cpus": 1, **options})
            self.run([(os.getpid, ())])
            self._least_parts = _PARTS_FROM_NO_NODES
        self.threads = threads or min(_node_cpus(), default=1)
        self._task = ray.remote(_as_the_caller).options(**{"num_cpus": self.threads, **options})

    def parts_for(self, checkpoint: str | None) -> list[str]:
        count = self._parts
        if count is None:
            size = self.run([(_stored_bytes, (checkpoint,))])[0] if checkpoint else 0
            wanted = max(self._least_parts, min(size // _PART_BYTES, _MOST_PARTS_BY_SIZE))
            at_once = max(1, sum(cpus // self.threads for cpus in _node_cpus()))
            count = at_once * math.ceil(wanted / at_once)
        return [f"{index}/{count}" for index in range(count)]

    def run(self, calls: list[_Call]) -> list[Any]:
        """The results, in order. The first failure stops the other tasks."""
        import ray
        from ray import exceptions

        tasks = [self._task.remote(os.getcwd(), self._variables, *call) for call in calls]
        try:
            outcomes = ray.get(tasks)
        except BaseException as error:
            # Ray 2.61 may abort this process if a task is cancelled just as it starts. After bad
            # input the tasks start and fail in quick succession, so they get time to end.
            patience = _SECONDS_BEFORE_CANCEL if isinstance(error, Exception) else 0
            _, unfinished = ray.wait(tasks, num_returns=len(tasks), timeout=patience)
            for task in unfinished:
                ray.cancel(task)
            # Until they have let go of their parts, the same call could not resume them.
            ray.wait(tasks, num_returns=len(tasks), timeout=10)
            if isinstance(error, exceptions.RayTaskError) and isinstance(error.cause, Error):
                raise error.cause from None
            if isinstance(error, exceptions.WorkerCrashedError | exceptions.NodeDiedError):
                raise MachineError(f"A task ran out of retries. Call again. {error}") from error
            raise
        for text in (text for _, said in outcomes for text in said):
            if text not in self._said:
                self._said.add(text)
                _pass_on(text, is_warning=True)
        return [result for result, _ in outcomes]


def _as_the_caller(
    folder: str, variables: _Secrets, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Any, list[str]]:
    """Runs in the caller's folder, if this node has it, and keeps the warnings for the caller."""
    with (
        contextlib.chdir(folder if os.path.isdir(folder) else "."),
        _with_defaults(variables),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", TensorferryWarning)
        result = function(*arguments)
    return result, [str(w.message) for w in caught if w.category is TensorferryWarning]


def _lacking_here(variables: Mapping[str, str]) -> list[str]:
    """A worker's own credentials are not outranked, and no token goes to another's endpoint."""
    kept = {name for name in variables if os.environ.get(name)}
    endpoint = os.environ.get("HF_ENDPOINT")
    if _core.storage.hub_token() or (endpoint and endpoint != variables.get("HF_ENDPOINT")):
        kept |= {"HF_TOKEN", "HF_ENDPOINT"}
    if any(
        map(os.environ.get, ("TENSORFERRY_GCS_TOKEN_COMMAND", "GOOGLE_APPLICATION_CREDENTIALS"))
    ):
        kept.add("TENSORFERRY_GCS_TOKEN")
    return [name for name in variables if name not in kept]


@contextlib.contextmanager
def _with_defaults(variables: Mapping[str, str]) -> Iterator[None]:
    """The worker goes on to other tasks, which must not find them."""
    added = _lacking_here(variables)
    os.environ.update({name: variables[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _node_cpus() -> list[int]:
    import ray

    counts = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    return [count for count in counts if count]


def _stored_bytes(path: str) -> int:
    """The parts report what is wrong with the checkpoint."""
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        return commands.inspect(path).bytes
    return 0


def _convert(src: str, dst: str, options: dict[str, Any]) -> Conversion:
    return commands.convert(src, dst, **options)


def _refuse(options: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if options.get(name):
            raise InputError(f"{name} does not apply on a cluster. Leave it out.")


def _absolute(path: Path) -> str:
    """A node that lacks the caller's folder must not use another in its place."""
    text = os.fsdecode(path)
    if not text or "://" in text:
        return text
    return os.path.join(os.getcwd(), os.path.expanduser(text))
