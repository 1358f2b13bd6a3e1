"""A received MAVLink message, whose payload is parsed only if one of its fields is read."""

from functools import cache
from typing import Any

from drci_ros.vehicle.dialect import ComponentIdentity


class ReceivedMessage:
    """Each field of the message is an attribute with its MAVLink name. Text fields are bytes.

    Args:
        definition: pymavlink's class for the message id.
        payload: The payload, which may lack its trailing zeros.

    Attributes:
        age_seconds: The time from its arrival to the start of the read; 0 if that is unknown.
    """

    age_seconds = 0.0

    def __init__(self, definition: Any, sender: ComponentIdentity, payload: bytes) -> None:
        self.type_id: int = definition.id
        self.type_name: str = definition.msgname
        self.sender = sender
        self.payload = payload
        self._definition = definition

    def __getattr__(self, name: str) -> Any:
        # Python calls this only for a missing attribute, so the payload is parsed once.
        unpacker, attributes = self._definition.unpacker, self.__dict__
        values = unpacker.unpack_from(self.payload.ljust(unpacker.size, b"\0"))
        for field_name, index in _get_field_indices(self._definition):
            attributes[field_name] = values[index]
        return object.__getattribute__(self, name)


@cache
def _get_field_indices(definition: Any) -> list[tuple[str, int | slice]]:
    """Returns each field's name, and its index or slice in the unpacked values."""
    indices: list[tuple[str, int | slice]] = []
    start = 0
    for name, length in zip(definition.ordered_fieldnames, definition.lengths, strict=True):
        indices.append((name, start if length == 1 else slice(start, start + length)))
        start += length
    return indices
