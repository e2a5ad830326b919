"""How MaxText output is cut, judged by what real TensorStore reads of it."""

import json
import os
import re
import time

import numpy as np
import pytest
import tensorferry
import tensorstore as ts
from support import (
    assert_same,
    copy_of,
    flip_bit,
    full_size,
    largest_file,
    llama_in_maxtext,
    load_hf,
    printed_arguments,
    random_llama,
    refused,
    restore,
    run,
    save_orbax,
    validate,
)

# For each matrix of a scanned Llama, the axis that FSDP splits and that of tensor parallelism.
AXES = {
    "embedding": (1, 0),
    "logits_dense.kernel": (0, 1),
    "wi_0.kernel": (0, 2),
    "wi_1.kernel": (0, 2),
    "wo.kernel": (2, 0),
    "query.kernel": (0, 2),
    "key.kernel": (0, 2),
    "value.kernel": (0, 2),
    "out.kernel": (3, 0),
}
ENCODINGS = pytest.mark.parametrize("flags", [[], ["--compress"]], ids=["raw", "zstd"])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """As wide as an 8B Llama. The prime vocabulary leaves tiles at the edge."""
    sizes = {"embed": 4096, "heads": 8, "kv_heads": 8, "head": 128, "mlp": 2048, "vocab": 2039}
    return random_llama(tmp_path_factory.mktemp("wide") / "hf", **sizes, layers=1)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """No size is a power of two, so shards and tiles do not end together by themselves."""
    sizes = {"embed": 2880, "heads": 6, "kv_heads": 6, "head": 64, "mlp": 3000, "vocab": 3006}
    return random_llama(tmp_path_factory.mktemp("uneven") / "hf", **sizes, layers=2)


def bytes_read():
    name = "/tensorstore/kvstore/file/bytes_read"
    (metric,) = ts.experimental_collect_matching_metrics(name, include_zero_metrics=True)
    return metric["values"][0]["value"]


def read_ratios(output, expected, fsdp=1, tensor=1):
    """For each matrix, the bytes that a device reads over those that it keeps."""
    ratios = {}
    store = ts.KvStore.open(f"file://{output}/0/items/|ocdbt:").result()
    for name, whole in expected.items():
        axes = next((axes for end, axes in AXES.items() if name.endswith(end)), None)
        if axes is None:
            continue
        array = ts.open({"driver": "zarr3"}, kvstore=store / f"{name}/").result()
        box = [slice(None)] * whole.ndim
        for axis, ways in zip(axes, (fsdp, tensor), strict=True):
            share = whole.shape[axis] // ways
            box[axis] = slice(ways // 3 * share, (ways // 3 + 1) * share)
        before = bytes_read()
        shard = array[tuple(box)].read().result()
        assert shard.tobytes() == whole[tuple(box)].tobytes(), name
        ratios[name] = (bytes_read() - before) / shard.nbytes
    assert len(ratios) == len(AXES)
    assert min(ratios.values()) > 0.5, "the metric does not count these reads"
    return ratios


@ENCODINGS
def test_default_chunks_suit_64_fsdp_hosts(wide, flags, out):
    run("convert", wide, out, *flags)
    ratios = read_ratios(out, llama_in_maxtext(wide), fsdp=64)
    assert max(ratios.values()) < 2.1, ratios
    assert np.median(list(ratios.values())) < 1.15, ratios


@pytest.mark.parametrize(("fsdp", "tensor"), [(64, 1), (12, 3), (1, 6)])
def test_named_mesh_reads_its_share(uneven, fsdp, tensor, out):
    sizes = {"ici_fsdp_parallelism": fsdp, "ici_tensor_parallelism": tensor}
    tensorferry.convert(uneven, out, devices=fsdp * tensor, overrides=sizes)
    ratios = read_ratios(out, llama_in_maxtext(uneven), fsdp, tensor)
    assert max(ratios.values()) < 1.15, ratios


def test_tiles_grow_for_very_many_devices(wide, out):
    """With tiles of 8 MiB, each one's index would be half as large as a device's chunk."""
    run("convert", wide, out, "--devices=512")
    ratios = read_ratios(out, llama_in_maxtext(wide), fsdp=512)
    assert ratios["params.params.decoder.layers.mlp.wi_0.kernel"] < 1.3, ratios


@ENCODINGS
def test_orbax_is_cut_again_in_little_memory(uneven, flags, tmp_path, out):
    expected = llama_in_maxtext(uneven)
    tree = save_orbax(tmp_path / "tree", expected)
    words = ["--to=maxtext", "--devices=48", "ici_tensor_parallelism=2", "--memory=32MiB"]
    done = run("convert", tree, out, *words, *flags)
    assert "48 devices: fsdp=24 tensor=2" in done.stdout
    assert printed_arguments(done)["ici_tensor_parallelism"] == "2"
    assert max(read_ratios(out, expected, fsdp=24, tensor=2).values()) < 1.15
    assert_same(restore(out / "0/items"), expected)


@ENCODINGS
@pytest.mark.parametrize("mesh", [[], ["--devices=16"]], ids=["default", "named"])
def test_export_and_checks_read_the_chunks_in_one_pass(uneven, flags, mesh, tmp_path, out):
    orbax = tmp_path / "orbax"
    run("convert", uneven, orbax, *flags, *mesh)
    assert "; 0 take two passes" in run("convert", orbax, out, "--dry-run", "--memory=8MiB").stdout
    run("convert", orbax, out)
    assert_same(load_hf(out), load_hf(uneven))
    report = validate(orbax, "--reference", uneven, "--checks=values,compare")
    assert report.check("values")["tensors_without_checksum"] == 0


@pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")
def test_every_family_keeps_its_values(golden, tmp_path):
    cut = 0
    for family in golden.all():
        if not family.hf.is_dir():
            continue
        plain, named = (tmp_path / family.folder.name / name for name in ("plain", "named"))
        options = {"model": family.name, "maxtext_version": family.version[1]}
        tensorferry.convert(family.hf, plain, **options)
        try:
            tensorferry.convert(family.hf, named, devices=2, **options)
        except tensorferry.InputError as error:
            assert "would cut into 2" in str(error)  # Some have odd sizes.
            continue
        assert tensorferry.diff(plain, named), family.name
        cut += largest_file(named).stat().st_size != largest_file(plain).stat().st_size
    assert cut > 10


@ENCODINGS
def test_flipped_bit_in_a_shard_is_caught_by_orbax_and_by_us(wide, flags, tmp_path, out):
    run("convert", wide, tmp_path / "orbax", *flags)
    flip_bit(largest_file(tmp_path / "orbax"), 12_345_678)
    with pytest.raises(Exception, match="(?i)checksum|digest|corrupt"):
        restore(tmp_path / "orbax/0/items")
    refused(tmp_path / "orbax", out, naming=["chunk", "params.params."])


def test_edit_inside_a_shard_is_not_taken_for_finished_work(tiny, tmp_path, out):
    weights = copy_of(tiny, tmp_path / "hf") / "model.safetensors"
    run("convert", weights.parent, out, "--devices=4", "--part=1/1")
    time.sleep(0.02)  # A file's times are only as fine as the kernel's tick.
    status = weights.stat()
    flip_bit(weights, status.st_size - 40)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    run("convert", weights.parent, out, "--devices=4")
    assert_same(restore(out / "0/items"), llama_in_maxtext(weights.parent))


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_parts_are_joined_only_for_the_same_chunks(wide, bucket, place, out):
    words = ["convert", wide, out if place == "disk" else "gs://bucket/out", "--json"]
    run(*words, "--devices=128", "--part=0/2")
    run(*words, "--devices=128", "--part=1/2")
    assert "no part" in run(*words, "--devices=64", "--commit", status=2).stderr
    run(*words, "--devices=128", "--commit")
    assert_same(restore(bucket.download("out", out) / "0/items"), llama_in_maxtext(wide))


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--devices=8", "ici_fsdp_parallelism=4"], "does not equal the 8"),
        (["--devices=8", "ici_tensor_parallelism=3"], "does not divide the 8"),
        (["--devices=8", "ici_tensor_parallelism=-1"], "only one axis may be -1"),
        (["--devices=6"], "is 16, which the mesh would cut into 6"),
        (["--devices=4", "ici_tensor_parallelism=2"], "`kv_heads` axis"),
    ],
)
def test_bad_mesh_is_refused_with_sizes_that_work(tiny, words, problem, out):
    refused(tiny, out, *words, naming=[problem])
    (remedy,) = re.findall(r"Use (.*)\.$", run("convert", tiny, out, *words, status=2).stderr)
    sizes = dict(word.split("=") for word in [*words, *remedy.split()])
    run("convert", tiny, out, *(f"{key}={size}" for key, size in sizes.items()))


def test_devices_are_for_maxtext_output(golden, tiny, out):
    llama = golden("llama")
    refused(llama / "scanned", out, *llama.words, "--devices=2", naming=["--to maxtext"])
    refused(tiny, out, "--to=safetensors", "--devices=2", naming=["--devices"])
    refused(tiny, out, "--devices=0", naming=["--devices", "above 0"])


def test_sizes_without_effect_are_named(tiny, out):
    words = ["convert", tiny, out, "--dry-run", "ici_fsdp_parallelism=2"]
    assert "takes --devices" in run(*words).stderr
    assert "not cut" not in run(*words, "--devices=2").stderr
    said = run(*words, "--devices=2", "ici_sequence_parallelism=2").stderr
    assert "not cut for ici_sequence_parallelism=2: the mesh has no such axis" in said


def test_fused_heads_are_not_cut_for_tensor_parallelism(uneven, tmp_path, out):
    run("convert", uneven, tmp_path / "orbax")
    words = [tmp_path / "orbax", out, "--to=maxtext", "--devices=2", "ici_tensor_parallelism=2"]
    refused(*words, "fused_qkv=true", naming=["reorder", "fused_qkv=false"])
    run("convert", *words, "fused_qkv=false", "--dry-run")


def test_heads_that_a_run_fused_in_shards_keep_their_mesh(golden, tmp_path, out):
    llama, saved = golden("llama"), tmp_path / "config.yml"
    run("convert", llama.hf, tmp_path / "orbax", "fused_qkv=true")
    settings = {"model_name": llama.name, **llama.overrides}
    saved.write_text(json.dumps(settings | {"fused_qkv": True, "ici_tensor_parallelism": 2}))
    words = [tmp_path / "orbax", out, "--to=maxtext", "--run-config", saved, "--devices=4"]
    refused(*words, naming=["the run had ici_tensor_parallelism=2"])
    refused(*words, "ici_tensor_parallelism=2", "fused_qkv=false", naming=["fused_qkv=true"])
    refused(*words[:-1], "fused_qkv=false", naming=["fused_qkv=true"])
    refused(*words[:-1], "--to=hf", naming=["fused_qkv with tensor parallelism"])
    run("convert", *words, "ici_tensor_parallelism=2")

    again = [out, tmp_path / "again"]
    refused(*again, naming=["fused_qkv with tensor parallelism"])
    refused(*again, "--to=maxtext", "--devices=4", naming=["the run had ici_tensor_parallelism=2"])
    run("convert", *again, "--to=maxtext", "--devices=2", "ici_tensor_parallelism=2")


def test_largest_mesh_warns_of_what_it_will_read(blueprints, tmp_path, out):
    source = full_size(blueprints, "llama3.1-70b", tmp_path / "70b.safetensors")
    words = ["convert", source, out, "--to=maxtext", "--model=llama3.1-70b", "--dry-run"]
    assert "its share" not in run(*words, "--devices=256").stderr
    assert "times its share" in run(*words, "--devices=8192").stderr


@pytest.mark.parametrize("read", ["export", "staged export", "values", "open"])
def test_small_chunks_in_a_bucket_share_requests(wide, bucket, read, tmp_path, out):
    megabytes = tensorferry.convert(wide, tmp_path / "orbax").bytes / 2**20
    bucket.upload(tmp_path / "orbax", "orbax")
    if read == "export":
        run("convert", "gs://bucket/orbax", out)
    elif read == "staged export":
        run("convert", "gs://bucket/orbax", out, "--dtype=float32")
    elif read == "values":
        validate("gs://bucket/orbax", "--checks=values")
    else:
        opened = tensorferry.open("gs://bucket/orbax")
        assert_same({name: np.asarray(opened[name]) for name in opened}, llama_in_maxtext(wide))
    assert len(bucket.requests) < 2 * megabytes
