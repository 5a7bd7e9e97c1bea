"""`python -m handseal`: the command, wherever the package can be imported."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler only sets a flag, at which the command never looks.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run(["handseal", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
