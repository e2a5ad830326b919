"""To add a suite, write a function that prepares inputs and yields races, and list it here."""

from collections.abc import Callable, Iterator

from bench.race import Race
from bench.suites import (
    adapters,
    cloud,
    config,
    convert,
    families,
    forward,
    large,
    loading,
    moe,
    quantize,
    rollout,
    runs,
    scale,
    serving,
    small,
    sync,
    threads,
    training,
    validate,
)
from bench.workspace import Workspace

SUITES: dict[str, Callable[[Workspace], Iterator[Race]]] = {
    "convert": convert.races,
    "validate": validate.races,
    "forward": forward.races,
    "small": small.races,
    "large": large.races,
    "loading": loading.races,
    "threads": threads.races,
    "moe": moe.races,
    "config": config.races,
    "adapters": adapters.races,
    "runs": runs.races,
    "training": training.races,
    "quantize": quantize.races,
    "scale": scale.races,
    "families": families.races,
    "rollout": rollout.races,
    "sync": sync.races,
    "serving": serving.races,
    "cloud": cloud.races,
}
