"""MAVLink 2 message signing: the key file, and the verification of signatures and timestamps."""

import hashlib
import hmac
import os
import re
import time
from enum import Enum, auto
from pathlib import Path

from drci_ros.core.errors import LinkError
from drci_ros.core.files import read_text
from drci_ros.vehicle.dialect import ComponentIdentity

# Signing timestamps count from 1 January 2015.
SIGNING_EPOCH_UNIX_SECONDS = 1_420_070_400
SIGNING_TICKS_PER_SECOND = 100_000
MAX_NEW_STREAM_AGE_TICKS = 60 * SIGNING_TICKS_PER_SECOND
MAX_KEY_FILE_BYTES = 2**20
# A signed packet ends with the link id, the timestamp and the signature.
LINK_ID_INDEX = -13
TIMESTAMP_SLICE = slice(-12, -6)
SIGNATURE_BYTES = 6


class SignatureStatus(Enum):
    VALID = auto()
    INVALID = auto()
    STALE = auto()
    """The key is correct, but the packet is a replay or its sender's clock is behind."""


class SignatureVerifier:
    """Verifies packets, and keeps the timestamp of the link.

    pymavlink's verifier is not used: it cannot tell a stale packet from a wrong key, and it stores
    the timestamp of a wrongly signed packet, which can lock out the real sender.
    """

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._timestamp = 0
        self._stream_timestamps: dict[tuple[int, ComponentIdentity], int] = {}

    def allocate_timestamp(self) -> int:
        """Returns a timestamp that exceeds that of every packet sent or accepted."""
        self._timestamp = max(self._timestamp + 1, get_signing_timestamp())
        return self._timestamp

    def verify_packet(self, packet: bytes, sender: ComponentIdentity) -> SignatureStatus:
        digest = hashlib.sha256(self._key + packet[:-SIGNATURE_BYTES]).digest()
        if not hmac.compare_digest(digest[:SIGNATURE_BYTES], packet[-SIGNATURE_BYTES:]):
            return SignatureStatus.INVALID
        timestamp = int.from_bytes(packet[TIMESTAMP_SLICE], "little")
        stream = packet[LINK_ID_INDEX], sender
        if stream in self._stream_timestamps:
            min_timestamp = self._stream_timestamps[stream] + 1
        else:
            min_timestamp = max(self._timestamp, get_signing_timestamp()) - MAX_NEW_STREAM_AGE_TICKS
        if timestamp < min_timestamp:
            return SignatureStatus.STALE
        self._stream_timestamps[stream] = timestamp
        self._timestamp = max(self._timestamp, timestamp)
        return SignatureStatus.VALID


def read_signing_key(file_name: str) -> bytes:
    """Returns the 32-byte key from a file with a passphrase or 64 hex digits. Raises DrciError.

    If `file_name` is not a file, the error omits it, because it may be the secret itself.
    """
    path = Path(os.path.expanduser(file_name))
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise LinkError("signing_key_file must be the path of a readable key file")
    lines = list(filter(str.strip, read_text(path, MAX_KEY_FILE_BYTES).splitlines()))
    if len(lines) != 1:
        raise LinkError(
            "signing_key_file must contain one line, with a passphrase or 64 hex digits; "
            f"found {len(lines)} lines"
        )
    (secret,) = lines
    if re.fullmatch(r"\s*[0-9a-fA-F]{64}\s*", secret):
        return bytes.fromhex(secret.strip())
    if secret != secret.strip():
        raise LinkError(
            "the passphrase in signing_key_file starts or ends with a space; remove it or, "
            "if it is intended, give the passphrase's SHA-256 as 64 hex digits"
        )
    return hashlib.sha256(secret.encode()).digest()


def get_signing_timestamp() -> int:
    return int((time.time() - SIGNING_EPOCH_UNIX_SECONDS) * SIGNING_TICKS_PER_SECOND)
