"""The warnings that the command would print."""

import logging
from collections.abc import Iterable

LOGGER = logging.getLogger("rawlane")


class Warnings:
    """Logs each one once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def log(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._logged:
                self._logged.add(warning)
                LOGGER.warning("%s", warning)
