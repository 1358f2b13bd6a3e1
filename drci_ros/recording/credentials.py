"""Keeps credentials in the nodes' parameters and diagnostics out of bags and reports."""

from collections import defaultdict
from collections.abc import Mapping

from drci_ros.core.redaction import is_stream_address, redact_message, redact_source, redact_value


class CredentialFilter:
    """For data that its node has not redacted: a user's own `drci_` node, or a bag from 0.4.0."""

    def __init__(self) -> None:
        # By node name, each value that was redacted, and its replacement.
        self._replacements: dict[str, dict[str, str]] = defaultdict(dict)

    def redact_values(self, node_name: str, values: Mapping[str, str]) -> dict[str, str]:
        """Redacts a node's parameters or diagnostic values, and stores them for `redact_event`."""
        redacted_values = dict(values)
        for name, value in values.items():
            if name == "source_options":
                redacted_values[name] = redact_value(value)
            elif name == "source" or is_stream_address(value):
                redacted_values[name] = redact_source(value)
            if redacted_values[name] != value:
                self._replacements[node_name][value] = redacted_values[name]
        return redacted_values

    def redact_event(self, node_name: str, text: str) -> str:
        """Call it after `redact_values` has received all of the node's values."""
        if not (replacements := self._replacements.get(node_name)):
            return text
        source = max((value for value in replacements if value in text), key=len, default=None)
        parts = text.split(source) if source else [text]
        separator = replacements[source] if source else ""
        return separator.join(redact_message(part, replacements) for part in parts)
