"""The `rawlane` command, which is also `python -m rawlane`."""

import signal
import sys

from . import _native


def main() -> int:
    # Undo what Python did to the signals: its handler would never get to run.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # -P keeps a folder named rawlane in the working directory from being imported.
    return _native.command([sys.executable, "-P", "-m", "rawlane"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
