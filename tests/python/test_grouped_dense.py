"""grouped_dense, its switches, and the padding helpers."""

import importlib
import subprocess
import sys
from functools import partial

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from tensorferry import InputError
from tensorferry.jax import (
    grouped_dense,
    pad_groups,
    padding_alignment,
    unpad_groups,
    validate_group_sizes,
)

OURS, UPSTREAM = "TENSORFERRY_VALIDATE_GROUP_SIZES", "NVTE_JAX_VALIDATE_GROUP_SIZE_ALIGNMENT"
BAD = np.array([30, 0, 18], np.int32)


def whole_numbers(*shape):
    """Their sums are exact in any order, so results can be compared exactly."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


X, W = whole_numbers(48, 16), whole_numbers(3, 16, 16)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.delenv(OURS, raising=False)
    monkeypatch.delenv(UPSTREAM, raising=False)


def layer(**options):
    return jax.jit(lambda sizes: grouped_dense(X, W, sizes, recipe="fp8", **options))


def checks(function):
    try:
        function(BAD).block_until_ready()
    except (JaxRuntimeError, ValueError) as error:
        assert "sizes[0] = 30" in str(error)
        return True
    return False


def test_switched_off_it_is_ragged_dot_and_nothing_more():
    plain = jax.jit(lambda sizes: jax.lax.ragged_dot(X, W, sizes))
    assert layer().lower(BAD).as_text() == plain.lower(BAD).as_text()
    assert layer(validate=True).lower(BAD).as_text() != plain.lower(BAD).as_text()


@pytest.mark.parametrize("variable", [OURS, UPSTREAM])
def test_variables_are_read_at_each_trace(variable, monkeypatch):
    compiled_before = layer()
    assert not checks(compiled_before)
    monkeypatch.setenv(variable, "1")
    assert checks(layer())
    assert not checks(compiled_before)
    compiled_before.clear_cache()
    assert checks(compiled_before)
    monkeypatch.setenv(variable, "0")
    assert not checks(layer())


def test_a_misspelt_value_is_not_taken_for_off(monkeypatch):
    monkeypatch.setenv(OURS, "yes")
    with pytest.raises(InputError, match="1 or 0"):
        layer()(BAD)


def test_the_context_reaches_functions_that_are_compiled_already():
    function = layer()
    assert not checks(function)
    with validate_group_sizes():
        assert checks(function)
        with validate_group_sizes(False):
            assert not checks(function)
        assert checks(function)
    assert not checks(function)


def test_the_argument_beats_the_context_which_beats_the_variables(monkeypatch):
    monkeypatch.setenv(OURS, "1")
    assert not checks(layer(validate=False))
    with validate_group_sizes(False):
        assert not checks(layer())
        assert checks(layer(validate=True))
    with validate_group_sizes(None):
        assert checks(layer())


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("kind", [list, tuple, np.int64, np.uint32, np.int16, np.uint8])
def test_the_switch_does_not_change_which_sizes_are_taken(kind, validate):
    found = grouped_dense(X, W, kind([32, 0, 16]), recipe="fp8", validate=validate)
    np.testing.assert_array_equal(found, jax.lax.ragged_dot(X, W, np.int32([32, 0, 16])))


def test_sizes_of_any_integer_dtype_are_checked_and_keep_it():
    run = partial(grouped_dense, X, W, recipe="fp8", validate=True, matmul=lambda x, w, s: s)
    assert run(jnp.uint8([32, 0, 16])).dtype == np.uint8
    assert checks(lambda sizes: jax.jit(run)(sizes.astype(np.uint16)))
    with pytest.raises(JaxRuntimeError, match="Invalid group sizes"):
        run(np.uint32([32, 2**32 - 16, 32]))


def test_one_size_for_each_expert_whatever_the_matmul():
    with pytest.raises(InputError, match="3 group sizes, one for each .* but there are 2"):
        grouped_dense(X, W, np.int32([32, 16]), validate=True, matmul=lambda x, w, s: s)


def test_any_matmul_with_its_own_options_and_layout():
    def matmul(x, kernel, sizes, *, scale):
        return scale * jax.lax.ragged_dot(x.T, kernel, sizes)

    run = partial(grouped_dense, X.T, W, recipe="fp8", validate=True, matmul=matmul, scale=2)
    good = np.array([32, 0, 16], np.int32)
    np.testing.assert_array_equal(run(good, shape=(48, 16, 16)), 2 * jax.lax.ragged_dot(X, W, good))
    assert checks(partial(run, shape=(48, 16, 16)))
    with pytest.raises(InputError, match=r"x \[M, K\]"):
        run(good)


def test_an_unknown_recipe_is_refused_even_when_off():
    with pytest.raises(InputError, match="Did you mean mxfp8"):
        grouped_dense(X, W, BAD, recipe="mxpf8")


@pytest.mark.parametrize(("name", "saved"), [("experts", True), ("other", False)])
def test_a_remat_policy_saves_the_named_result(name, saved, capsys):
    @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("experts"))
    def loss(w):
        return jnp.sin(grouped_dense(X, w, BAD, validate=True, checkpoint_name=name)).sum()

    jax.ad_checkpoint.print_saved_residuals(loss, W)
    lines = capsys.readouterr().out.splitlines()
    assert any("f32[48,16]" in line and "constant" not in line for line in lines) == saved


@pytest.mark.parametrize(
    ("recipe", "k", "n", "alignment"),
    [("bf16", 3, 5, 1), ("mxfp8", 32, 128, 32), ("mxfp8", 128, 128, 128)],
)
def test_padding_passes_the_check_with_the_same_results_and_gradients(recipe, k, n, alignment):
    assert padding_alignment(recipe, k=k, n=n) == alignment

    def padded(x, w, sizes):
        x, sizes, positions = pad_groups(x, sizes, alignment=alignment, validate=True)
        return unpad_groups(grouped_dense(x, w, sizes, recipe=recipe, validate=True), positions)

    @partial(jax.jit, static_argnums=0)
    def result_and_gradients(product, sizes):
        y, pull_back = jax.vjp(lambda x, w: product(x, w, sizes), x, w)
        return y, *pull_back(whole_numbers(132, n))

    x, w = whole_numbers(132, k), whole_numbers(4, k, n)
    random = np.random.default_rng(0)
    cases = [[0, 0, 0, 0], [132, 0, 0, 0], [0, 0, 0, 132], [129, 1, 1, 1], [33] * 4, [0, 128, 0, 0]]
    cases += [random.multinomial(132, random.dirichlet([0.5] * 5))[:4] for _ in range(10)]
    for sizes in np.array(cases, np.int32):
        expected = result_and_gradients(jax.lax.ragged_dot, sizes)
        jax.tree.map(np.testing.assert_array_equal, result_and_gradients(padded, sizes), expected)


def test_padding_is_zeros_and_the_last_group_takes_the_spare_rows():
    x, sizes, positions = jax.jit(partial(pad_groups, alignment=4))(np.arange(1, 7), [1, 0, 4])
    assert x.tolist() == [1, 0, 0, 0, 2, 3, 4, 5, 0, 0, 0, 0]
    assert sizes.tolist() == [4, 0, 8]
    assert unpad_groups(x, positions).tolist() == [1, 2, 3, 4, 5, 0]


@pytest.mark.parametrize("sizes", [[-1, 4], [4, 3]])
def test_padding_does_not_hide_impossible_sizes(sizes):
    with validate_group_sizes(), pytest.raises(JaxRuntimeError, match="Invalid group sizes"):
        jax.block_until_ready(jax.jit(partial(pad_groups, alignment=4))(X[:6], np.array(sizes)))


@pytest.mark.parametrize("sizes", [[-1, 4, 0], [4, 0, -4], [16, 16, 32], [16, 2**31 - 32, 16]])
def test_impossible_sizes_fail_a_check_that_comes_after_the_padding(sizes):
    x, padded_sizes, _ = pad_groups(X, sizes, alignment=16)
    with pytest.raises(JaxRuntimeError, match="negative"):
        grouped_dense(x, W, padded_sizes, recipe="fp8", validate=True)


def test_unpadding_the_wrong_array_does_not_pass_for_zeros():
    x, _, positions = pad_groups(X, [30, 0, 17], alignment=16)
    with pytest.raises(InputError, match="at least 48 rows"):
        unpad_groups(x[:47], positions)
    assert np.isnan(unpad_groups(X, positions)[46]).all()
    assert not unpad_groups(np.ones((500, 1)), positions)[47].any()


def test_padding_under_explicit_sharding():
    def round_trip(x):
        padded, _, positions = pad_groups(x, BAD, alignment=16)
        return unpad_groups(2 * padded, positions)

    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)):
        x = jax.device_put(X, P("a", "b"))
        np.testing.assert_array_equal(jax.jit(round_trip)(x), 2 * X)
        np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: round_trip(x).sum()))(x), 2)


def test_too_old_a_jax_is_named(monkeypatch):
    monkeypatch.delattr(jax, "make_user_context")
    with pytest.raises(ImportError, match=f"newer JAX than {jax.__version__}"):
        importlib.reload(sys.modules["tensorferry.jax"])


def test_without_jax_the_rest_works_and_the_error_says_what_to_install():
    program = """
import sys; sys.modules["jax"] = sys.modules["jaxlib"] = None
import numpy, tensorferry
print(tensorferry.mxfp8.quantize(numpy.ones((1, 32), "f4"))[1])
import tensorferry.jax
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[[119]]\n"
    assert "tensorferry.jax needs JAX" in done.stderr
