"""What earlier releases wrote."""

from support import DATA, copy_of, flip_bit, refused, run


def test_digests_of_format_1_are_still_checked(tmp_path, out):
    file = copy_of(DATA / "digests-v1", tmp_path / "stored") / "model.safetensors"
    run("convert", file, tmp_path / "copy", "--to=safetensors")
    flip_bit(file, file.stat().st_size - 1)
    refused(file, out, "--to=safetensors", naming=["CRC-32C", "second"])
