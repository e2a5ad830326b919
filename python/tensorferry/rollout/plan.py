"""Plans that are made once and run at every step."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from tensorferry import _core
from tensorferry._arguments import as_settings, as_text, setting_words
from tensorferry._integers import integer
from tensorferry._names import Names, chosen
from tensorferry.arrays import empty, to_numpy
from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError, TensorferryWarning
from tensorferry.rollout import trees
from tensorferry.rollout.trees import TensorSpec

Source = str | os.PathLike[str] | Mapping[Any, Any]
Target = Literal["direct", "native", "hf", "vllm", "tpu-inference"]
Piece = dict[str, np.ndarray]
Progress = Callable[[int, int], object]

LARGEST_DEFAULT_PIECE = 64 * 2**20


class Plan:
    """How a trainer's weights become a sampler's, worked out from names, shapes and dtypes.

    All bad input is refused here, with an `InputError`.

    Args:
        source: A MaxText checkpoint, or a Linen or NNX tree, scanned or not, whole or in part.
            Its leaves need no data: `jax.ShapeDtypeStruct` and `(shape, dtype)` will do.
        model: MaxText's `model_name`. Sizes that `overrides` leaves out come from the shapes.
        target: "hf", "vllm", "tpu-inference", "direct" (MaxText's, unscanned) or "native" (that of
            MaxText's converter for vLLM).
        shards: The sampler's tensor parallelism. "hf" needs none.
        lanes: 128 interleaves the experts' gate and up every 128 columns.
        overrides: MaxText settings. `prefuse_moe_weights` and `padded_base_moe_mlp_dim` describe
            the sampler.
        expert_shards: The shards of an expert's width, if not `shards`: 1 under expert parallelism.
        pad_down: Pad the experts' down projection like their gate and up.
        dtype: Cast every tensor to this. By default each keeps its own.
        like: The sampler's tensors. Each output takes its dtype from there, and `check` is run.
        memory: The working memory, as bytes or a size such as "512MiB". The default is 1GiB.
        threads: The default is every core that the process may use.
        piece_size: The most bytes in a piece, which holds one tensor at the least, with any
            scales. The default is an eighth of `memory`, up to 64MiB.
        base: The model that the source was trained from, or "run" for the one that its run names.
        step: The step to read of a run, here and in each stream. The default is its latest.
        run_config: The run's event file or config.yml, or "none". By default it is looked for.
        quantize: "fp8" or "fp8-channel" gives each kernel in FP8, followed by its scales.
        unquantized_modules: Patterns for the modules that `quantize` leaves out, such as
            "layers.0" or "down_proj".
        order: "layer" gives the embedding, then each layer in turn, and then the rest. From a
            scanned checkpoint whose layers share chunks, that may take scratch space.
        names: Only these tensors: a name, a pattern with `*`, a list of those, or a function of the
            name. Quantised codes and their scales stay together.
        rank: Only the share of this one of the `shards`, counting from 0.

    A plan can be pickled. One that was made from a checkpoint opens that step again where it is
    unpickled.

    Attributes:
        tensors: The name, shape and dtype of every tensor that a stream yields.
    """

    def __init__(
        self,
        source: Source,
        *,
        model: str | None = None,
        target: Target,
        shards: int | None = None,
        lanes: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        expert_shards: int | None = None,
        pad_down: bool = False,
        dtype: Any = None,
        like: Source | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
        piece_size: int | str | None = None,
        base: str | os.PathLike[str] | None = None,
        step: int | None = None,
        run_config: str | os.PathLike[str] | None = None,
        quantize: Literal["fp8", "fp8-channel"] | None = None,
        unquantized_modules: str | Sequence[str] | None = None,
        order: Literal["layer"] | None = None,
        names: Names | None = None,
        rank: int | None = None,
    ) -> None:
        if order not in (None, "layer"):
            raise InputError(f"order must be 'layer' or left out, not {order!r}.")
        if shards is None and target != "hf":
            raise InputError("this layout depends on the sampler's shard count. Give shards=.")
        self._step = None if step is None else integer(step, "step")
        opened = _open(source, self._step)
        self._origin: Any = (
            _describe(opened) if isinstance(opened, dict) else (_absolute(source), opened.step())
        )
        self._options: tuple[Any, ...] = (
            str(target),
            integer(1 if shards is None else shards, "shards"),
            integer(lanes or 0, "lanes"),
            bool(pad_down),
            integer(expert_shards or 0, "expert_shards"),
            dtype,
            _settings(model, as_settings(overrides)),
            None if like is None else _describe(_open(like)),
            memory,
            threads,
            base if base in (None, "run") else _absolute(base),
            run_config if run_config in (None, "none") else _absolute(run_config),
            quantize,
            as_text("unquantized_modules", unquantized_modules) if unquantized_modules else None,
            None if rank is None else integer(rank, "rank"),
            order == "layer",
        )
        self._plan(self._origin if isinstance(opened, dict) else opened, names)
        self._piece_size = _piece_size(piece_size, self._core.memory())

    def _plan(self, source: Any, names: Names | None) -> None:
        self._core = _core.rollout.Planned(source, *self._options)
        if names is not None:
            self._core.keep(chosen([name for name, _, _ in self._core.outputs()], names))
        self._sources = _specs(self._core.sources())
        self.tensors: Mapping[str, TensorSpec] = MappingProxyType(_specs(self._core.outputs()))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._origin, self._options, list(self.tensors), self._step, self._piece_size

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._origin, self._options, names, self._step, self._piece_size = state
        is_stored = isinstance(self._origin, tuple)
        with warnings.catch_warnings(action="ignore", category=TensorferryWarning):
            self._plan(_open(*self._origin) if is_stored else self._origin, names)

    @property
    def nbytes(self) -> int:
        """The size of all the tensors together."""
        return sum(spec.nbytes for spec in self.tensors.values())

    def check(self, target: Source) -> None:
        """Raises `InputError` unless each of the sampler's weights is written exactly once.

        `target` is a checkpoint, or a tree of arrays or of shapes and dtypes. Shapes and dtypes
        are compared tensor by tensor.
        """
        self._core.check(_describe(_open(target)))

    def allocate(self) -> Piece:
        """An uninitialised array for each tensor, to pass as `out` at every step."""
        return {name: empty(*spec) for name, spec in self.tensors.items()}

    def pieces(
        self,
        source: Source,
        *,
        out: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[Piece]:
        """Converts `source`, which has the tensors that the plan was made for, piece by piece.

        Live arrays are read as each piece is asked for, so they must not change until the last.
        They give the order of `tensors`. So does a checkpoint if the plan has an `order`, and
        otherwise it gives the order that reads fastest.

        Args:
            source: A checkpoint, or a tree of NumPy, JAX or PyTorch arrays.
            out: Where to write each tensor: NumPy or PyTorch arrays in C order. None is touched
                before its piece is asked for, so those of different pieces may share memory.
                Without it, arrays are the caller's to keep.
            progress: Called after each piece with the bytes done and their total.
        """
        opened = _open(source, self._step)
        if not self._core.computes():
            self._require_planned(_specs(_describe(opened)))
        elif isinstance(opened, dict):
            raise InputError(
                "this plan merges LoRA factors or computes other weights, so it cannot convert "
                "live arrays."
            )
        places = {} if out is None else {name: self._place(name, out) for name in self.tensors}
        if isinstance(opened, dict):
            for name, leaf in opened.items():
                trees.require_data(name, leaf)
            pieces = self._from_arrays([opened[name] for name in self._sources], places)
        else:
            pieces = self._from_checkpoint(self._core.read(opened), places)
        return pieces if progress is None else self._reporting(pieces, progress)

    def stream(
        self,
        source: Source,
        *,
        out: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> Iterator[tuple[str, np.ndarray]]:
        """As `pieces`, but yields one (name, array) at a time."""
        return _one_by_one(self.pieces(source, out=out, progress=progress))

    def _from_arrays(self, arrays: list[Any], places: Piece) -> Iterator[Piece]:
        first = 0
        for names in self._cut():
            yield self._convert(first, names, arrays, places)
            first += len(names)

    def _convert(self, first: int, names: list[str], arrays: list[Any], places: Piece) -> Piece:
        sources = [
            (index, (0,) * len(start), arrays[index])
            if trees.is_on_host(arrays[index])
            else (index, start, trees.part_of(arrays[index], start, size))
            for index, start, size in self._core.needs(first, first + len(names))
        ]
        converted = self._core.convert(first, sources, [places.get(name) for name in names])
        return dict(zip(names, converted, strict=True))

    def _from_checkpoint(self, reading: "_core.rollout.Reading", places: Piece) -> Iterator[Piece]:
        while piece := dict(reading.next(self._piece_size)):
            for name in piece if places else ():
                np.copyto(places[name], piece[name])
                piece[name] = places[name]
            yield piece

    def _cut(self) -> Iterator[list[str]]:
        names: list[str] = []
        size = 0
        for number, (name, spec) in enumerate(self.tensors.items()):
            if names and size + spec.nbytes > self._piece_size and not self._core.follows(number):
                yield names
                names, size = [], 0
            names.append(name)
            size += spec.nbytes
        yield names

    def _reporting(self, pieces: Iterator[Piece], progress: Progress) -> Iterator[Piece]:
        done, total = 0, self.nbytes
        for piece in pieces:
            done += sum(array.nbytes for array in piece.values())
            progress(done, total)
            yield piece

    def _require_planned(self, found: dict[str, TensorSpec]) -> None:
        for name in (*self._sources, *found):
            if name not in found:
                problem = f"the source lacks {name}"
            elif name not in self._sources:
                problem = f"there is no target for {name}"
            elif found[name] != self._sources[name]:
                problem = f"{name} is {_show(found[name])}, not {_show(self._sources[name])}"
            else:
                continue
            raise InputError(f"this plan was made for other tensors: {problem}. Make a new plan.")

    def _place(self, name: str, out: Mapping[str, Any]) -> np.ndarray:
        if name not in out:
            raise InputError(f"out has no {name}. Plan.allocate() gives every array.")
        array = to_numpy(out[name]) if trees.is_on_host(out[name]) else None
        if array is None or not array.flags.carray:
            raise InputError(f"out[{name!r}] must be a writable array in host memory, in C order.")
        if (found := TensorSpec(array.shape, array.dtype)) != self.tensors[name]:
            raise InputError(
                f"out[{name!r}] is {_show(found)}. It must be {_show(self.tensors[name])}."
            )
        return array


def stream(
    source: Source,
    *,
    model: str | None = None,
    target: Target,
    shards: int | None = None,
    lanes: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields (name, array) for each of the sampler's tensors.

    `source` is a checkpoint or a nested dict of arrays. Other options are those of `Plan`, which is
    the way to convert at every step without planning again. Bad input is refused by this call,
    before anything is yielded.
    """
    plan = Plan(
        source,
        model=model,
        target=target,
        shards=shards,
        lanes=lanes,
        overrides=overrides,
        **options,
    )
    return plan.stream(source, out=out, progress=progress)


def _one_by_one(pieces: Iterator[Piece]) -> Iterator[tuple[str, np.ndarray]]:
    for piece in pieces:
        for name in list(piece):
            yield name, piece.pop(name)  # What the caller lets go of is used again.


def _open(source: Source, step: int | None = None) -> "dict[str, Any] | _core.rollout.Stored":
    if isinstance(source, Checkpoint):
        source = source.path
    if isinstance(source, str | os.PathLike):
        return _core.rollout.Stored(source, step)
    return trees.weights_in(source)


def _absolute(source: Any) -> str:
    """So that a plan can be unpickled in another working folder."""
    path = os.path.expanduser(source.path if isinstance(source, Checkpoint) else source)
    return os.path.abspath(path) if os.path.exists(path) else path


def _describe(opened: "dict[str, Any] | _core.rollout.Stored") -> list[Any]:
    if isinstance(opened, dict):
        return [(name, *trees.spec_of(name, leaf)) for name, leaf in opened.items()]
    return opened.tensors()


def _specs(described: list[Any]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(shape, dtype) for name, shape, dtype in described}


def _show(spec: TensorSpec) -> str:
    return f"{spec.dtype} {list(spec.shape)}"


def _piece_size(given: int | str | None, memory: int) -> int:
    if given is None:
        return min(memory // 8, LARGEST_DEFAULT_PIECE)
    size = _core.rollout.parse_bytes(str(given), "piece_size")
    if not 0 < size <= memory:
        raise InputError(f"piece_size={given} must be from 1 byte to the memory, {memory}.")
    return size


def _settings(model: str | None, overrides: Mapping[str, Any]) -> list[str]:
    if model is not None and str(overrides.get("model_name", model)).lower() != model.lower():
        raise InputError(
            f"model={model} contradicts model_name={overrides['model_name']}. Give one."
        )
    named = {**overrides, **({} if model is None else {"model_name": model})}
    return list(setting_words(named))
