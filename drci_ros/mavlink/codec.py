"""Encodes and decodes MAVLink packets, with optional MAVLink 2 message signing."""

import re
import struct

from drci_ros.mavlink.signing import SignatureStatus, SignatureVerifier
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, mav
from drci_ros.vehicle.received_message import ReceivedMessage

START_MARKER_PATTERN = re.compile(b"[\xfd\xfe]")
V2_MARKER = mav.PROTOCOL_MARKER_V2
# After the marker: the payload length, the incompatibility flags in version 2, the system id, the
# component id, and the message id, which version 2 splits into 16 low bits and 8 high bits.
V1_HEADER = struct.Struct("<xBxBBB")
V2_HEADER = struct.Struct("<xBBxxBBHB")
CHECKSUM_BYTES = 2
# A message from another dialect has no verifiable checksum, so its length may be corrupt. The
# decoder trusts the length of only this many in a row, and then searches for a valid packet.
MAX_UNVERIFIED_PACKET_COUNT = 8


class MavlinkCodec:
    """With a `signing_key`, signs every packet and accepts only correctly signed ones.

    Attributes:
        corrupt_packet_count: A run of corrupt bytes counts once.
        bad_signature_count: The packets that were unsigned, wrongly signed or stale.
        stale_packet_count: The packets that had the correct key, but an old timestamp.
    """

    def __init__(self, signing_key: bytes | None = None) -> None:
        self.corrupt_packet_count = self.bad_signature_count = self.stale_packet_count = 0
        self._verifier = SignatureVerifier(signing_key) if signing_key else None
        self._incomplete_packet = b""
        # Zero while the decoder is out of synchronisation.
        self._remaining_unverified_count = MAX_UNVERIFIED_PACKET_COUNT
        self._mavlink = mav.MAVLink(None)
        self._mavlink.signing.secret_key = signing_key
        self._mavlink.signing.sign_outgoing = bool(signing_key)

    def encode(self, message: MavlinkMessage, sender: ComponentIdentity) -> bytes:
        if self._verifier:
            self._mavlink.signing.timestamp = self._verifier.allocate_timestamp()
        self._mavlink.srcSystem, self._mavlink.srcComponent = sender
        packet: bytes = message.pack(self._mavlink)
        self._mavlink.seq = (self._mavlink.seq + 1) % 256
        return packet

    def decode(self, data: bytes, is_datagram: bool = False) -> list[ReceivedMessage]:
        """Returns the valid messages that `data` completes."""
        # A truncated packet from an earlier datagram would consume a packet that starts this one.
        if is_datagram and START_MARKER_PATTERN.match(data):
            self._remaining_unverified_count = MAX_UNVERIFIED_PACKET_COUNT
        else:
            data = self._incomplete_packet + data
        messages: list[ReceivedMessage] = []
        offset = 0
        while offset < len(data) and (end := self._decode_packet(data, offset, messages)):
            offset = end
        self._incomplete_packet = data[offset:]
        return messages

    def _decode_packet(
        self, data: bytes, start: int, messages: list[ReceivedMessage]
    ) -> int | None:
        """Appends the packet at offset `start` to `messages` if it is valid.

        Returns the offset at which to continue, or None if the packet is incomplete.
        """
        marker = data[start]
        if marker not in (V2_MARKER, mav.PROTOCOL_MARKER_V1):
            return self._skip_to_next_marker(data, start)
        payload_start = start + (V2_HEADER if marker == V2_MARKER else V1_HEADER).size
        if payload_start > len(data):
            return None
        if marker == V2_MARKER:
            length, flags, system, component, message_id, high_id = V2_HEADER.unpack_from(
                data, start
            )
            message_id |= high_id << 16
        else:
            flags, (length, system, component, message_id) = 0, V1_HEADER.unpack_from(data, start)
        definition = mav.mavlink_map.get(message_id)
        if flags & ~mav.MAVLINK_IFLAG_SIGNED or not (
            definition or self._remaining_unverified_count
        ):
            return self._skip_to_next_marker(data, start)
        payload_end = payload_start + length
        end: int = payload_end + CHECKSUM_BYTES
        if has_signature := flags & mav.MAVLINK_IFLAG_SIGNED:
            end += mav.MAVLINK_SIGNATURE_BLOCK_LEN
        if end > len(data):
            return None
        if not definition:
            self._remaining_unverified_count -= 1
            return end

        checksum = mav.x25crc(data[start + 1 : payload_end] + bytes((definition.crc_extra,)))
        if checksum.crc != data[payload_end] | data[payload_end + 1] << 8:
            return self._skip_to_next_marker(data, start)
        self._remaining_unverified_count = MAX_UNVERIFIED_PACKET_COUNT
        sender = ComponentIdentity(system, component)
        if not self._verifier or self._check_signature(
            self._verifier, data[start:end], bool(has_signature), sender
        ):
            messages.append(ReceivedMessage(definition, sender, data[payload_start:payload_end]))
        return end

    def _check_signature(
        self,
        verifier: SignatureVerifier,
        packet: bytes,
        has_signature: bool,
        sender: ComponentIdentity,
    ) -> bool:
        status = verifier.verify_packet(packet, sender) if has_signature else None
        self.bad_signature_count += status is not SignatureStatus.VALID
        self.stale_packet_count += status is SignatureStatus.STALE
        return status is SignatureStatus.VALID

    def _skip_to_next_marker(self, data: bytes, start: int) -> int:
        """Ignores a corrupt packet's length, which could lead to a false marker in every packet."""
        self.corrupt_packet_count += bool(self._remaining_unverified_count)
        self._remaining_unverified_count = 0
        match = START_MARKER_PATTERN.search(data, start + 1)
        return match.start() if match else len(data)
