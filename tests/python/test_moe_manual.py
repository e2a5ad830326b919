"""The examples in the pages on group sizes and MXFP8 run, and print what the pages show."""

import re
from pathlib import Path

import numpy as np
import pytest
from jax.errors import JaxRuntimeError


def blocks(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return "\n".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def test_group_sizes():
    names = {}
    exec(blocks("group-sizes.md", "python"), names)
    assert (names["y"] == 128).all()
    with pytest.raises(JaxRuntimeError) as error:
        names["experts"](names["x"], names["w"], np.array([32, 128, 96])).block_until_ready()
    assert " ".join(blocks("group-sizes.md", "text").split()) in str(error.value)


def test_mxfp8():
    names = {}
    exec(blocks("mxfp8.md", "python"), names)
    np.testing.assert_allclose(names["values"], names["x"], rtol=2**-4, atol=1e-4)
