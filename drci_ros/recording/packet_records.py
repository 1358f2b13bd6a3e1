"""Serialised H.264 and H.265 messages, which can be stored only in runs from a keyframe."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drci_ros.bags.serialisation import serialise_message
from drci_ros.bags.storage.base import BagRecord, BagTopic
from drci_ros.images.packets import (
    PARAMETER_SET_KINDS,
    NalKind,
    NalUnit,
    VideoPacket,
    has_keyframe,
    has_picture,
    iterate_nal_units,
)

# Limits the memory for a stream that keeps changing its parameter sets.
MAX_PARAMETER_SET_COUNT = 16


class PacketRecord(NamedTuple):
    """A BagRecord of a video packet.

    Attributes:
        is_frame: False for a packet of only parameter sets or other metadata.
        parameter_set_data: For a keyframe without parameter sets, a serialised message of them.
    """

    topic: BagTopic
    log_time: int
    data: bytes | memoryview
    is_frame: bool
    is_keyframe: bool
    parameter_set_data: bytes = b""


Record = BagRecord | PacketRecord


class PacketRecordBuilder:
    """Retains the latest parameter sets, because some encoders send them separately or once."""

    def __init__(self) -> None:
        self._stream = ("", "")
        # An ordered set, oldest first, so that a later set replaces one with the same id.
        self._parameter_sets: dict[NalUnit, None] = {}

    def build_record(self, record: BagRecord, message: Any, packet: VideoPacket) -> PacketRecord:
        """`message` and `packet` are the contents of `record`."""
        if self._stream != (record.topic.name, packet.codec):
            self._stream, self._parameter_sets = (record.topic.name, packet.codec), {}
        units = list(iterate_nal_units(packet))
        for unit in units:
            if unit.kind in PARAMETER_SET_KINDS:
                self._parameter_sets.pop(unit, None)
                self._parameter_sets[unit] = None
                if len(self._parameter_sets) > MAX_PARAMETER_SET_COUNT:
                    del self._parameter_sets[next(iter(self._parameter_sets))]
        has_sps = any(unit.kind is NalKind.SPS for unit in units)
        is_keyframe, parameter_set_data = has_keyframe(packet.codec, units), b""
        if is_keyframe and not has_sps and self._parameter_sets:
            data = b"".join(unit.to_annex_b() for unit in self._parameter_sets)
            message = replace(message, data=np.frombuffer(data, np.uint8))
            parameter_set_data = bytes(serialise_message(message))
        return PacketRecord(*record, has_picture(units), is_keyframe, parameter_set_data)


class KeyframeGate:
    """Rejects packets until a keyframe: at the start, on a new topic, and after `close`."""

    def __init__(self) -> None:
        self._open_topic: BagTopic | None = None

    def admit_packet(self, record: PacketRecord) -> bool:
        if record.is_keyframe:
            self._open_topic = record.topic
        return record.topic == self._open_topic

    def close(self) -> None:
        self._open_topic = None
