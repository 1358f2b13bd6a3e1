"""The flight nodes' settings at each time of a recorded flight."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.core.errors import BagError, SettingError
from drci_ros.core.settings import SettingsT, Tuning
from drci_ros.ros.messages import parse_key_values

# In increasing order of precedence. A bag of release 0.4.0 has no drci_locator.
NODE_NAMES = ("drci_gimbal", "drci_follow", "drci_locator")

_ValuesByNode = dict[str, dict[str, str]]


class RecordedSettings:
    """Follows the messages of the recorder's parameters topic, which is named `topic_name`.

    The recorder reads a node a few seconds after it starts, so a changeable setting has its first
    value before that. A read-only setting has its last value throughout.
    """

    def __init__(self, bag: BagReader, topic_name: str) -> None:
        self._current_values: _ValuesByNode = defaultdict(dict)
        self._last_values: _ValuesByNode = defaultdict(dict)
        for record in bag.read_records([topic_name]):
            with suppress(BagError):
                for status in deserialise_record(record).status:
                    values = parse_key_values(status)
                    self._current_values[status.name] = values | self._current_values[status.name]
                    self._last_values[status.name] |= values

    def add_message(self, message: Any) -> None:
        """Advances to the time of a message of the topic."""
        for status in message.status:
            self._current_values[status.name] |= parse_key_values(status)

    def get_settings(self, settings_class: type[SettingsT]) -> SettingsT:
        """Raises BagError."""
        values = {}
        try:
            for name, default, spec in settings_class.get_specs():
                is_read_only = spec.tuning is Tuning.READ_ONLY
                values_by_node = self._last_values if is_read_only else self._current_values
                for node_name in NODE_NAMES:
                    if text := values_by_node[node_name].get(name):
                        is_flag = isinstance(default, bool)
                        values[name] = text == "True" if is_flag else type(default)(text)
            return settings_class(**values)
        except (ValueError, SettingError) as error:
            raise BagError(f"a recorded parameter is invalid: {error}") from error
