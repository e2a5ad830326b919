"""Copies of real runs, with other settings in their event files."""

import json
import shutil
import struct

import google_crc32c
import numpy as np
from support import logits, recorded

# MaxText rounds a tied head to bfloat16.
TIED, UNTIED = 0.05, 1e-3


def assert_computes_as_trained(model, run, scratch, *words, tolerance=TIED):
    answer = recorded(run)
    got = logits(model, answer["input_ids"].ravel(), scratch / "logits.safetensors", *words)
    expected = answer["logits"].reshape(got.shape)
    assert np.abs(got - expected).max() < tolerance


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record(data):
    length = struct.pack("<Q", len(data))
    return length + masked_crc(length) + data + masked_crc(data)


def records_of(file):
    data, at, found = file.read_bytes(), 0, []
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        found.append(data[at + 12 : at + 12 + length])
        at += length + 16
    return found


def field(number, data):
    length, size = b"", len(data)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def text_event(key, value, time=1.0):
    tag = field(1, f"{key}/text_summary".encode())
    summary = field(1, tag + field(8, b"\x08\x07" + field(8, str(value).encode())))
    return b"\x09" + struct.pack("<d", time) + field(5, summary)


def settings_file(run):
    """The first event file that has settings."""
    files = sorted(run.glob("tensorboard/*/events*"))
    return next(file for file in files if b"model_name/text_summary" in file.read_bytes())


def change_settings(file, **settings):
    """Replaces what is logged under these keys, and adds those that were not."""
    events = records_of(file)
    for key, value in settings.items():
        tag = field(1, f"{key}/text_summary".encode())
        events = [event for event in events if tag not in event]
        events.insert(1, text_event(key, value))
    file.write_bytes(b"".join(map(record, events)))


def copy_of_run(runs, name, folder, **settings):
    run = shutil.copytree(runs / name, folder)
    if settings:
        change_settings(settings_file(run), **settings)
    return run


def change_step_metadata(step, **members):
    file = step / "_CHECKPOINT_METADATA"
    changed = json.loads(file.read_text()) | members
    file.write_text(json.dumps({key: value for key, value in changed.items() if value is not None}))


def warnings_of(report):
    return {f["code"]: f for f in report["findings"] if f["severity"] == "warning"}
