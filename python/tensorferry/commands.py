"""The commands, as functions.

Options are those of the command line, with `_` for `-`; any that a signature leaves out can be
given too. These are shared:

    model       MaxText's `model_name`.
    overrides   MaxText's `key=value` settings, as a dict.
    config      A MaxText `.yml` file.
    base        The model that a checkpoint was trained from, or "run" for the one its run names.
    step        The step of a run. By default, the latest finished one.
    run_config  The run's event file or `config.yml`, or "none". By default it is looked for.
    memory      Working memory, in bytes or as "512MiB". By default, 1 GiB.
    threads     By default, all available cores.
    progress    Called with the bytes done and their total, from worker threads, one call at a
                time. If it raises, the work stops and the error is passed on.

A path may be `gs://bucket/path` or, for reading, `hf://org/name[@revision]`.

Each releases the GIL. Ctrl-C raises KeyboardInterrupt, and a conversion called again resumes.
"""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from tensorferry import _core
from tensorferry._arguments import Overrides, Path, Progress, as_path, fill
from tensorferry.results import Conversion, Generation, Inspection, Model, Perplexity, Report

if TYPE_CHECKING:
    import numpy as np


def inspect(
    path: Path,
    *,
    model: str | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    overrides: Overrides | None = None,
    **options: Any,
) -> Inspection:
    """A checkpoint's layout, steps, settings and tensors, from its metadata alone."""
    arguments = fill(
        _core.commands.CheckpointArguments(),
        options,
        path=as_path(path),
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
    )
    return Inspection(json.loads(_core.commands.inspect(arguments)))


def models() -> list[Model]:
    """The MaxText models that are supported."""
    return [Model(model) for model in json.loads(_core.commands.models())["models"]]


def blueprint(
    model: str | None = None,
    *,
    overrides: Overrides | None = None,
    config: Path | None = None,
    **options: Any,
) -> dict[str, tuple[int, ...]]:
    """The shape of each parameter that MaxText builds for a model and its settings, by name."""
    arguments = fill(
        _core.commands.ModelArguments(),
        options,
        config=as_path(config),
        model=model,
        overrides=overrides,
    )
    tensors = json.loads(_core.commands.blueprint(arguments))["tensors"]
    return {name: tuple(shape) for name, shape in tensors.items()}


def show_config(
    config: Path | None = None,
    *,
    model: str | None = None,
    trainer: Literal["pretrain", "sft", "rl"] | None = None,
    devices: int | None = None,
    maxtext_version: Literal["e591f30", "0.2.7"] | None = None,
    overrides: Overrides | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A MaxText run's settings by name, the derived ones included."""
    arguments = fill(
        _core.commands.ConfigArguments(),
        options,
        config=as_path(config),
        model=model,
        trainer=trainer,
        devices=devices,
        maxtext_version=maxtext_version,
        overrides=overrides,
    )
    return json.loads(_core.commands.show_config(arguments))


def check_config(
    config: Path | None = None,
    *,
    model: str | None = None,
    trainer: Literal["pretrain", "sft", "rl"] | None = None,
    devices: int | None = None,
    maxtext_version: Literal["e591f30", "0.2.7"] | None = None,
    open_remote: bool = False,
    report: Path | None = None,
    overrides: Overrides | None = None,
    **options: Any,
) -> Report:
    """Checks a MaxText run's settings, mesh, remat, memory and checkpoint, without raising."""
    arguments = fill(
        _core.commands.ConfigArguments(),
        options,
        config=as_path(config),
        model=model,
        trainer=trainer,
        devices=devices,
        maxtext_version=maxtext_version,
        open_remote=open_remote,
        report=report,
        overrides=overrides,
    )
    return Report(json.loads(_core.commands.check_config(arguments)))


def convert(
    src: Path,
    dst: Path,
    *,
    to: Literal["hf", "maxtext", "safetensors", "peft"] | None = None,
    model: str | None = None,
    dtype: Any = None,
    tokenizer: Path | None = None,
    shard_size: int | str | None = None,
    compress: bool = False,
    tree: Literal["linen", "nnx-sft", "nnx-rl", "tunix"] | None = None,
    maxtext_version: Literal["e591f30", "0.2.7"] | None = None,
    devices: int | None = None,
    train_state: bool = False,
    average: int | None = None,
    quantize: Literal["fp8", "fp8-channel"] | None = None,
    unquantized_modules: str | Sequence[str] | None = None,
    dry_run: bool = False,
    force: bool = False,
    part: str | None = None,
    commit: bool = False,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Conversion:
    """Converts between MaxText and Hugging Face, rescans, or flattens to one safetensors file.

    Args:
        src: The checkpoint to read.
        dst: The folder to create; a file for `to="safetensors"`. It appears whole or not at all.
        to: By default, the format that `src` is not in. "peft" exports LoRA factors alone. A PEFT
            adapter is merged into `base` for "hf", and becomes MaxText's adapter for "maxtext".
        dtype: Casts floats to float32, bfloat16 or float16. By default each keeps its type.
        tokenizer: A folder or Hub name to take tokenizer and generation files from.
        shard_size: The largest Hugging Face file. By default, "5GB".
        compress: Writes Orbax chunks as zstd.
        tree: The kind of Orbax tree. The NNX ones are for MaxText's models that Tunix trains, and
            "tunix" is for Tunix's own models (`tunix.models`).
        maxtext_version: Whose scanned layout to write, for the few models on which they differ.
        devices: Cuts Orbax chunks for the mesh that the `*_parallelism` overrides make of these.
        train_state: Also carries the optimizer's state, the step and the data iterator's state.
        average: Takes the mean of this many of the run's last steps.
        quantize: Stores the kernels in FP8, with a scale for each block or for each channel.
        unquantized_modules: Patterns for the modules that `quantize` leaves out, such as
            "layers.0" or "down_proj".
        dry_run: Only plans.
        force: Replaces `dst` if it exists.
        part: As "3/8", stages only that share of the work. Any machine can run any part.
        commit: Makes `dst` from the staged parts. Give the other options as the parts had them.
    """
    arguments = fill(
        _core.commands.ConvertArguments(),
        options,
        path=as_path(src),
        destination=as_path(dst),
        config=as_path(config),
        to=to,
        dtype=dtype,
        tokenizer=tokenizer,
        shard_size=shard_size,
        compress=compress,
        tree=tree,
        maxtext_version=maxtext_version,
        devices=devices,
        train_state=train_state,
        average=average,
        quantize=quantize,
        unquantized_modules=unquantized_modules,
        dry_run=dry_run,
        force=force,
        part=part,
        commit=commit,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
        progress=progress,
    )
    return Conversion(json.loads(_core.commands.convert(arguments)))


def validate(
    path: Path | None = None,
    *,
    model: str | None = None,
    reference: Path | None = None,
    checks: str | Iterable[str] | None = None,
    trigger: Path | None = None,
    devices: int | None = None,
    tokens: Sequence[int] | None = None,
    max_kl_div: float | None = None,
    golden_logits: Path | None = None,
    decode: bool = False,
    max_tokens: int | None = None,
    text: Path | None = None,
    tokenizer: Path | None = None,
    report: Path | None = None,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Checks a checkpoint, alone or against the model that it came from.

    A failed check does not raise: see the report's `status` and `findings`.

    Args:
        path: Without one, the model's blueprint is traced.
        reference: The checkpoint that it should equal.
        checks: Of shapes, trace, values, config, compare and forward. By default the first three,
            and all with a reference.
        trigger: An Airflow trigger document.
        devices: Those of the run, for the trace.
        tokens: The forward check's input. By default, 512 drawn at random.
        max_kl_div: Also requires every token's KL divergence to be below this.
        golden_logits: MaxText's golden `.jsonl`, to compare the logits with.
        decode: Adds both sides' greedy continuations, of `max_tokens` tokens.
        text: A plain text file. Adds the check "perplexity", with that of the checkpoint, the
            reference and the base.
        tokenizer: A `tokenizer.json` or its folder, for that text. By default, the checkpoint's.
        report: A `.json`, JUnit `.xml` or `.html` file to write as well.
    """
    arguments = fill(
        _core.commands.ValidateArguments(),
        options,
        path=as_path(path),
        config=as_path(config),
        reference=reference,
        checks=checks,
        trigger=trigger,
        devices=devices,
        tokens=tokens,
        max_kl_div=max_kl_div,
        golden_logits=golden_logits,
        decode=decode,
        max_tokens=max_tokens,
        text=as_path(text),
        tokenizer=tokenizer,
        report=report,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
        progress=progress,
    )
    return Report(json.loads(_core.commands.validate(arguments)))


def diff(
    a: Path,
    b: Path,
    *,
    changes: bool = False,
    model: str | None = None,
    report: Path | None = None,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Compares every element of `a` with `b`, across formats and layouts, and names the faults.

    Args:
        changes: Measures instead how far training moved each weight of `a` from `b`. The report's
            `changes` then has a row for each weight of each layer, largest first.
        report: A `.json`, JUnit `.xml` or `.html` file to write as well.
    """
    arguments = fill(
        _core.commands.DiffArguments(),
        options,
        path=as_path(a),
        reference=as_path(b),
        changes=changes,
        config=as_path(config),
        report=report,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
        progress=progress,
    )
    return Report(json.loads(_core.commands.diff(arguments)))


def logits(
    path: Path,
    tokens: Sequence[int],
    *,
    model: str | None = None,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> "np.ndarray":
    """Runs the model in float32 on the CPU. The result has the shape [1, tokens, vocabulary]."""
    arguments = fill(
        _core.commands.LogitsArguments(),
        options,
        path=as_path(path),
        config=as_path(config),
        tokens=tokens,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
        progress=progress,
    )
    if not options.get("output"):
        return cast("np.ndarray", _core.commands.logits(arguments))
    from tensorferry.checkpoint import Checkpoint

    return Checkpoint(_core.commands.save_logits(arguments), threads)["logits"].numpy()


def generate(
    path: Path,
    tokens: Sequence[int] | None = None,
    *,
    prompt: str | None = None,
    chat: bool = False,
    tokenizer: Path | None = None,
    max_tokens: int | None = None,
    no_stop: bool = False,
    model: str | None = None,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Generation:
    """Decodes greedily, from token ids or from text.

    Args:
        tokens: The prompt's ids.
        prompt: The prompt's text instead.
        chat: Puts that text in the model's chat template, as the user's message.
        tokenizer: A `tokenizer.json` or its folder. By default, the checkpoint's.
        max_tokens: The most new tokens. By default, 16.
        no_stop: Goes on past the model's stop ids.
    """
    arguments = fill(
        _core.commands.GenerateArguments(),
        options,
        path=as_path(path),
        config=as_path(config),
        tokens=tokens,
        prompt=prompt,
        chat=chat,
        tokenizer=tokenizer,
        max_tokens=max_tokens,
        no_stop=no_stop,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
        progress=progress,
    )
    result = json.loads(_core.commands.generate(arguments))
    return Generation(result["prompt"], result["tokens"], result.get("text"))


def perplexity(
    path: Path,
    tokens: Sequence[int] | None = None,
    *,
    text: Path | None = None,
    tokenizer: Path | None = None,
    context: int | None = None,
    model: str | None = None,
    overrides: Overrides | None = None,
    config: Path | None = None,
    base: Path | None = None,
    step: int | None = None,
    run_config: Path | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Perplexity:
    """Measures how well the model predicts each token after the first, in float32 on the CPU.

    Args:
        tokens: The ids.
        text: A plain text file instead.
        tokenizer: A `tokenizer.json` or its folder. By default, the checkpoint's.
        context: The most tokens in a window. By default, the model's context length.
    """
    arguments = fill(
        _core.commands.PerplexityArguments(),
        options,
        path=as_path(path),
        config=as_path(config),
        tokens=tokens,
        text=as_path(text),
        tokenizer=tokenizer,
        context=context,
        model=model,
        overrides=overrides,
        base=base,
        step=step,
        run_config=run_config,
        memory=memory,
        threads=threads,
    )
    return Perplexity(json.loads(_core.commands.perplexity(arguments)))
