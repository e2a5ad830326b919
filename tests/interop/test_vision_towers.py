"""A model with a vision tower imports with no flags, and both libraries see an image alike."""

import json
import shutil

import numpy as np
import pytest
from interop_support import assert_logits_agree, convert, import_model
from tiny_models import GEMMA4_TOWER, MULTIMODAL, QWEN_TOWER, TOKENS, tolerance_of

SOURCES = ("record", "arguments")


def qwen_image(random):
    """MaxText's processor gives transformers' patches, merely reshaped to look like a video."""
    patch, frames, rows, columns = QWEN_TOWER["patch_size"], QWEN_TOWER["temporal_patch_size"], 4, 6
    patches = random.uniform(-1, 1, (rows * columns, 3 * frames * patch**2)).astype(np.float32)
    inputs = {"pixel_values": patches, "image_grid_thw": np.array([[1, rows, columns]])}
    return patches.reshape(1, 3, frames, rows * patch, columns * patch), inputs


def gemma4_image(random, arguments):
    """MaxText takes an image of one size, and transformers its patches and their places."""
    patch = GEMMA4_TOWER["patch_size"]
    settings = dict(word.split("=", 1) for word in arguments)
    rows, columns = (side // patch for side in json.loads(settings["image_size_for_vit"]))
    image = random.random((1, rows * patch, columns * patch, 3), np.float32)
    patches = image.reshape(rows, patch, columns, patch, 3).swapaxes(1, 2)
    places = [(x, y) for y in range(rows) for x in range(columns)]
    return image, {
        "pixel_values": patches.reshape(1, rows * columns, -1),
        "image_position_ids": np.array([places]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory, transformers5):
    """Holds each of MULTIMODAL as transformers saves it, and one image as each library takes it."""
    folder = tmp_path_factory.mktemp("towers")
    made = transformers5.run_each(
        MULTIMODAL,
        lambda name: {"action": "make", "path": folder / name, "config": MULTIMODAL[name]},
    )
    for name in MULTIMODAL:
        made[name]  # Raises if that model could not be made.
        random = np.random.default_rng(0)
        if name == "gemma4":
            arguments = import_model(folder / name, folder / "unwritten", "--dry-run")
            pixels, inputs = gemma4_image(random, arguments)
        else:
            pixels, inputs = qwen_image(random)
        np.save(folder / f"{name}.npy", pixels)
        np.savez(folder / f"{name}.npz", **inputs)
    return folder


@pytest.fixture(scope="module")
def in_transformers(folder, transformers5):
    def prepare(job):
        name, source = job.split("@")
        path = folder / (name if source == "original" else job)
        if source != "original":
            checkpoint = folder / f"{job}-maxtext"
            arguments = import_model(folder / name, checkpoint)
            if source == "arguments":
                shutil.rmtree(checkpoint / "0/items/tensorferry")
            convert(checkpoint, path, *(arguments if source == "arguments" else ()))
        inputs = folder / f"{name}.npz"
        return {"action": "logits_and_image", "path": path, "tokens": TOKENS, "inputs": inputs}

    jobs = [f"{name}@{source}" for name in MULTIMODAL for source in ("original", *SOURCES)]
    return transformers5.run_each(jobs, prepare)


@pytest.fixture(scope="module")
def in_maxtext(folder, maxtext):
    def prepare(name):
        return {
            "action": "logits_and_image",
            "arguments": import_model(folder / name, folder / f"{name}-maxtext"),
            "tokens": TOKENS,
            "pixels": folder / f"{name}.npy",
        }

    return maxtext.run_each(MULTIMODAL, prepare)


def assert_images_agree(found, expected, tolerance):
    assert expected.std(axis=0).mean() > 0.1, "embeddings this alike would hide a wrong order"
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", MULTIMODAL)
def test_maxtext_builds_the_very_tree_that_is_stored(name, in_maxtext):
    built = list(in_maxtext[name]["built"])
    assert any(path.startswith("vision_encoder.") for path in built)
    assert list(in_maxtext[name]["stored"]) == built


@pytest.mark.parametrize("name", MULTIMODAL)
def test_maxtext_reads_text_as_transformers_does(name, in_maxtext, in_transformers):
    expected = in_transformers[f"{name}@original"]["logits"]
    assert_logits_agree(in_maxtext[name]["logits"], expected, tolerance_of(name))


@pytest.mark.parametrize("name", MULTIMODAL)
def test_maxtext_sees_an_image_as_transformers_does(name, in_maxtext, in_transformers):
    """MaxText computes Qwen's tower less exactly, which transformers is then made to imitate."""
    found, original = in_maxtext[name]["image"], in_transformers[f"{name}@original"]
    assert_images_agree(found, original["image"], 1e-3)
    assert_images_agree(found, original["image_as_in_maxtext"], 1e-4)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", MULTIMODAL)
def test_an_export_computes_what_the_original_does(name, source, in_transformers):
    found, expected = in_transformers[f"{name}@{source}"], in_transformers[f"{name}@original"]
    assert_logits_agree(found["logits"], expected["logits"], tolerance_of(name))
    assert_images_agree(found["image"], expected["image"], 1e-4)
