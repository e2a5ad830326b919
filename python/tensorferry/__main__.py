"""The `tensorferry` command."""

import importlib
import signal
import sys

from tensorferry import _core


def main() -> int:
    # Python ignores this signal, which would make an error of `tensorferry models | head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = sys.argv[1:]
    if words[:1] == ["guard"]:
        return importlib.import_module("tensorferry.guard").main(words[1:])
    return _core.program.main(words)


if __name__ == "__main__":
    sys.exit(main())
