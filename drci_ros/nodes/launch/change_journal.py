"""Keeps a process's run-time parameter changes for its restarts. See docs/tuning.md."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from drci_ros.core.errors import SettingError

JOURNAL_OPTION = "--change-journal"


class ChangeJournal:
    """An append-only file of JSON lines, so that a crash during a write loses no earlier change.

    Attributes:
        path: None for a process that no launch started. Nothing is stored then.
    """

    def __init__(self) -> None:
        self.path: Path | None = None

    def append_changes(self, node_type: str, changes: Mapping[str, Any]) -> None:
        """Raises OSError."""
        if self.path:
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps([node_type, changes])}")

    def read_changes(self) -> dict[str, dict[str, Any]]:
        """Returns the last value of each changed parameter, by node type. Raises SettingError."""
        try:
            lines = self.path.read_text().splitlines() if self.path else []
        except OSError as error:
            raise SettingError(f"cannot read {JOURNAL_OPTION}: {error}") from error
        changes_by_type: dict[str, dict[str, Any]] = defaultdict(dict)
        for line in lines:
            with suppress(ValueError):  # A line that a full disk truncated.
                node_type, changes = json.loads(line)
                changes_by_type[node_type] |= changes
        return changes_by_type


@cache
def get_change_journal() -> ChangeJournal:
    return ChangeJournal()
