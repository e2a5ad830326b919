"""check_group_sizes in real JAX, on the CPU."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from tensorferry import InputError, MachineError
from tensorferry.jax import _handlers, check_group_sizes

GOOD = np.array([32, 0, 16], np.int32)
BAD = np.array([30, 0, 18], np.int32)
X = np.random.default_rng(0).normal(size=(48, 16)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(3, 16, 16)).astype(np.float32)

check = partial(check_group_sizes, recipe="fp8", shape=(48, 16, 16))


def assert_raises_and_recovers(run, good, bad, message=r"sizes\[0\] = 30 .* sizes\[2\] = 18"):
    before = jax.block_until_ready(run(good))
    with pytest.raises((JaxRuntimeError, ValueError), match=f"Invalid group sizes.*{message}"):
        jax.block_until_ready(run(bad))
    np.testing.assert_array_equal(run(good), before)
    return before


def loss(checker, w, sizes):
    # ragged_dot has a rule for vmap only if all of its operands are mapped.
    return jnp.square(jax.lax.ragged_dot(X + w[0, 0], w, checker(sizes))).sum()


def scanned(f):
    def run(w, sizes):
        stack = jnp.stack([GOOD, sizes, GOOD])
        return jax.lax.scan(lambda total, s: (total + f(w, s), None), 0.0, stack)[0]

    return run


def mapped(f):
    return lambda w, sizes: jax.vmap(f)(jnp.stack([w, w]), jnp.stack([GOOD, sizes]))


def routed(f):
    route = jax.custom_vjp(lambda w, sizes: (w, sizes))
    route.defvjp(lambda w, sizes: ((w, sizes), None), lambda _, tangents: (tangents[0], None))
    return lambda w, sizes: f(*route(w, sizes))


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": jax.grad,
    "jit of grad after a custom_vjp": lambda f: jax.jit(jax.grad(routed(f))),
    "scan": scanned,
    "vmap": mapped,
    "jit of vmap": lambda f: jax.jit(mapped(f)),
    "checkpoint": jax.checkpoint,
    "grad of scan of checkpoint": lambda f: jax.jit(jax.grad(scanned(jax.checkpoint(f)))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_raises_for_bad_sizes_only_and_changes_no_result(name):
    checked, unchecked = (TRANSFORMS[name](partial(loss, f)) for f in (check, lambda s: s))
    result = assert_raises_and_recovers(partial(checked, W), GOOD, BAD)
    np.testing.assert_allclose(result, unchecked(W, GOOD), rtol=1e-5, atol=1e-2)


def test_an_eager_call_raises_at_once_and_always_the_same_class():
    check([32, 16])
    with pytest.raises(JaxRuntimeError, match="INVALID_ARGUMENT: .*sum is 64"):
        check([32, 32])


def test_nested_vmaps_name_the_item():
    sizes = np.tile(GOOD, (2, 3, 1))
    sizes[1, 2] = BAD
    with pytest.raises(JaxRuntimeError, match=r"item \[1, 2\]"):
        jax.vmap(jax.vmap(check))(sizes).block_until_ready()


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("data", "expert"), (kind, kind), devices=jax.devices()[:4])


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("axes", ["expert", ("data", "expert")])
def test_one_bad_shard_fails_every_device_before_a_collective(axes, check_vma):
    def layer(w, sizes):
        return jax.lax.psum(jax.checkpoint(partial(loss, check))(w, sizes), axes)

    sharded = jax.shard_map(
        layer,
        mesh=mesh_of(AxisType.Auto),
        in_specs=(P(), P(axes)),
        out_specs=P(),
        check_vma=check_vma,
    )
    good = np.tile(GOOD, 2 if axes == "expert" else 4)
    bad = np.concatenate([good[:-3], BAD])
    assert_raises_and_recovers(partial(jax.jit(jax.grad(sharded)), W), good, bad)


@pytest.mark.parametrize(
    ("wrap", "all_shards"), [(jax.jit, True), (jax.jit, False), (partial, True)]
)
def test_each_shard_gets_its_own_sizes_back(wrap, all_shards):
    spec = P(("expert", "data"))
    body = partial(check, all_shards=all_shards)
    run = wrap(jax.shard_map(body, mesh=mesh_of(AxisType.Auto), in_specs=spec, out_specs=spec))
    good = np.array([48, 0, 0, 0, 48, 0, 0, 0, 48, 16, 16, 16], np.int32)
    bad = np.concatenate([good[:-3], BAD])
    np.testing.assert_array_equal(assert_raises_and_recovers(run, good, bad), good)


def test_replicated_sizes_stay_replicated_and_need_no_collective():
    run = jax.jit(jax.shard_map(check, mesh=mesh_of(AxisType.Auto), in_specs=P(), out_specs=P()))
    assert_raises_and_recovers(run, GOOD, BAD)
    assert "all_gather" not in run.lower(GOOD).as_text()


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_sharded_sizes_are_checked_as_a_whole(kind):
    mesh = mesh_of(kind)
    good, bad = (
        jax.device_put(np.array(sizes, np.int32), NamedSharding(mesh, P("expert")))
        for sizes in ([16, 16, 16, 0], [16, 16, 16, 16])
    )
    with jax.set_mesh(mesh):
        assert_raises_and_recovers(jax.jit(check), good, bad, "sum is 64")


def test_an_unused_result_loses_the_error_as_the_manual_says():
    unused = jax.jit(lambda sizes: (check(sizes), sizes + 1)[1])
    assert unused(BAD).tolist() == [31, 1, 19]
    assert not jax.make_jaxpr(check)(GOOD).effects


def test_a_result_that_is_never_awaited_keeps_the_error_as_the_manual_says():
    # JAX runs very small programs at once, and would raise at the call.
    x = np.ones((128, 128), np.float32)
    result = jax.jit(lambda x, sizes: x @ x * check(sizes)[0])(x, BAD)
    jax.effects_barrier()
    with pytest.raises(JaxRuntimeError, match="Invalid group sizes"):
        result.block_until_ready()


@pytest.mark.parametrize(
    ("sizes", "rule", "message"),
    [
        ([1, 0, 2], {"recipe": "bf16", "shape": (7, 5, 3)}, None),
        ([32, 64], {"recipe": "mxfp8", "shape": (96, 128, 128)}, None),
        ([32, 96], {"recipe": "mxfp8", "shape": (128, 128, 128)}, "alignment is 128"),
        ([32, 96], {"recipe": "mxfp8_v1", "shape": (128, 128, 128)}, None),
        ([128, 0], {"recipe": "mxfp8", "shape": (256, 128, 128)}, None),
        ([128, 0], {"recipe": "mxfp8", "shape": (256, 96, 128)}, "exactly the 256 rows"),
        ([-128, 256], {"recipe": "mxfp8", "shape": (128, 128, 128)}, "-128 (negative)"),
        ([1, 2], {"recipe": "bf16", "shape": (4, 1, 1), "exact_sum": True}, "[1, 3]"),
        ([2**31 - 1] * 2 + [6], {"recipe": "bf16", "shape": (4, 1, 1)}, "sum is 4294967300"),
        ([24, 48], {"alignment": 24}, None),
        ([24, 32], {"alignment": 24}, "sizes[1] = 32 (between 24 and 48)"),
    ],
)
def test_the_rule_reaches_the_handler(sizes, rule, message):
    if message is None:
        assert check_group_sizes(sizes, **rule).tolist() == sizes
    else:
        with pytest.raises(JaxRuntimeError, match=re.escape(message)):
            check_group_sizes(sizes, **rule)


def test_int64_sizes_are_not_cut_short():
    wide = GOOD + np.array([2**32, 0, 0])
    with pytest.raises(InputError, match=r"sizes\[0\] = 4294967328"):
        check(wide)
    with pytest.raises(InputError, match=r"sizes\[1\] = 4294967328"):
        check([jnp.int32(16), wide[0]])
    with jax.enable_x64():
        assert_raises_and_recovers(jax.jit(check), GOOD.astype(np.int64), wide, "4294967344")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": GOOD.astype(np.float32)}, "int32 or int64, not float32"),
        ({"sizes": jnp.ones(3, bool)}, "not bool"),
        ({"sizes": GOOD[None]}, "rank 1"),
        ({"sizes": 48}, "rank 1"),
        ({"sizes": GOOD[:0]}, "at least one group"),
        ({"recipe": "nvfp4"}, "bf16, fp8, mxfp8"),
        ({"recipe": None}, "a recipe .* or an alignment"),
        ({"shape": None}, r"shape=\(M, K, N\)"),
        ({"shape": np.array(48)}, r"\(M, K, N\)"),
        ({"shape": (48, 16)}, r"\(M, K, N\)"),
        ({"shape": (48.0, 16, 16)}, "M to be a static"),
        ({"shape": (-1, 16, 16)}, "M from 0"),
        ({"recipe": "mxfp8"}, "K and N to be multiples of 32"),
        ({"alignment": 0}, "alignment from 1"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        check(**{"sizes": GOOD} | change)


def test_an_exception_in_the_handler_is_returned_not_thrown():
    _handlers.register()
    call = jax.ffi.ffi_call(_handlers.TARGET, jax.typeof(GOOD))
    # Had it escaped, and had XLA caught it, the code would be UNKNOWN.
    with pytest.raises(JaxRuntimeError, match="INTERNAL: expected a positive alignment"):
        call(GOOD, alignment=np.int64(0), exact_sum=False, reason="").block_until_ready()


def test_a_missing_handler_is_explained(monkeypatch):
    monkeypatch.setattr(_handlers, "register", frozenset)
    with pytest.raises(MachineError, match="from source, with jaxlib"):
        check(GOOD)
