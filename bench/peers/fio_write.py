"""`fio_write FOLDER BYTES`: prints how many seconds fio takes to write and flush that much."""

import json
import subprocess
import sys
from pathlib import Path

BLOCK = 2 * 2**20


def main(folder: Path, size: int) -> None:
    folder.mkdir()
    options = {
        "name": "floor",
        "rw": "write",
        "size": -(-size // BLOCK) * BLOCK,
        "bs": BLOCK,
        "direct": 1,
        "ioengine": "libaio",
        "iodepth": 32,
        "end_fsync": 1,
        "output-format": "json",
    }
    words = [f"--{name}={value}" for name, value in options.items()]
    report = json.loads(subprocess.check_output(["fio", *words], cwd=folder))
    # Its own clock leaves out its start, which is long beside a small model.
    print(f"seconds: {report['jobs'][0]['write']['runtime'] / 1000}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
