"""Recording a stream into the files that the command writes."""

import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Self, Unpack

from . import _native
from ._log import LOGGER
from ._options import RecorderOptions, origin_text, spelled
from ._waiting import limit_of

# The longest that a wait keeps a signal from being handled, or a line from the log.
SLICE = timedelta(milliseconds=50)
PATHS = ("output", "report", "plot", "gaps", "unplaced")


class Recorder:
    """Runs `rawlane recv ORIGIN -o OUTPUT` on threads of this process, and takes over no signal.

    The options are that command's flags, as in `rotate_size="1GiB", report="scan.json"`. It is
    ready for traffic once it is made. What the command would print goes to the logger `rawlane`.
    """

    def __init__(
        self,
        origin: str | os.PathLike[str] | Iterable[str],
        /,
        output: str | os.PathLike[str],
        **options: Unpack[RecorderOptions],
    ) -> None:
        self._origin = origin_text(origin)
        keywords = spelled({**options, "output": output}, "recorder")
        keywords = [(name, _fixed(text) if name in PATHS else text) for name, text in keywords]
        self._native = _native.Recorder(self._origin, keywords)
        self._failure_told = threading.Event()
        # At the program's end too, the files are finished.
        weakref.finalize(self, _abandon, self._native, self._failure_told)
        _log(self._native)

    def __repr__(self) -> str:
        return f"<rawlane.Recorder of {self._origin!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits until the recording has ended and its files are finished, and gives the report.

        Raises TimeoutError after `timeout` seconds, and the recording goes on. Where the command
        would fail, or the loss is above `max_loss`, it raises OSError or ValueError.
        """
        if not _has_ended(self._native, limit_of(timeout)):
            raise TimeoutError("the recording has not ended")
        self._failure_told.set()
        self._native.check()
        return self.report()

    def stop(self) -> None:
        """Asks the recording to end after the packets that have come. Any thread may call it."""
        self._native.stop()

    def close(self) -> None:
        """Stops and waits. It raises a failure that `wait` has not raised."""
        _finish(self._native)
        if not self._native.is_inherited and not self._failure_told.is_set():
            self.wait()

    def report(self) -> dict[str, Any]:
        """What `report=` holds, whether or not it was given. It is final at the end."""
        _log(self._native)
        report: dict[str, Any] = json.loads(self._native.report())
        return report


def _fixed(path: str) -> str:
    """Later files go beside the first, even if the program changes its directory."""
    return (
        path if path == "-" or path.lower().startswith("dada:") else os.path.join(os.getcwd(), path)
    )


def _has_ended(native: _native.Recorder, limit: timedelta | None) -> bool:
    start = time.monotonic()
    while True:
        left = SLICE if limit is None else limit - timedelta(seconds=time.monotonic() - start)
        has_ended = native.has_ended(max(min(left, SLICE), timedelta()))
        _log(native)
        if has_ended or left <= timedelta():
            return has_ended


def _finish(native: _native.Recorder) -> None:
    if not native.is_inherited:
        native.stop()
        _has_ended(native, None)


def _abandon(native: _native.Recorder, failure_told: threading.Event) -> None:
    """Nobody is left to catch a failure, so it is logged."""
    _finish(native)
    if not native.is_inherited and not failure_told.is_set():
        try:
            native.check()
        except (OSError, ValueError) as failure:
            LOGGER.error("the recording has failed: %s", failure)


def _log(native: _native.Recorder) -> None:
    for line in native.lines():
        level = logging.WARNING if line.startswith(("warning: ", "lost ")) else logging.INFO
        LOGGER.log(level, "%s", line.removeprefix("warning: "))
