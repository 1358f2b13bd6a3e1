"""Reads candidates from a serialised Detection2DArray.

rclpy builds ten objects and a covariance matrix for each detection, which delays tracking when a
detector reports many. This reads only the box and the best hypothesis.
"""

import struct

from drci_ros.core.boxes import Box
from drci_ros.core.candidates import DetectorCandidate, check_candidate_count
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND

ENCAPSULATION_BYTES = 4
POSE_WITH_COVARIANCE_BYTES = 8 * (7 + 36)


class _CdrReader:
    def __init__(self, data: bytes) -> None:
        self._byte_order = "<" if data[1:2] == b"\x01" else ">"
        self._data = memoryview(data)[ENCAPSULATION_BYTES:]
        self.offset = 0

    def read_values(self, codes: str, alignment: int) -> tuple[float, ...]:
        """`codes` is a `struct` format whose items all have the size `alignment`."""
        start = self.offset + -self.offset % alignment
        self.offset = start + len(codes) * alignment
        return struct.unpack_from(self._byte_order + codes, self._data, start)

    def read_length(self) -> int:
        return int(self.read_values("I", 4)[0])

    def read_string(self) -> str:
        length = self.read_length()
        self.offset += length
        return str(self._data[self.offset - length : self.offset - 1], "utf-8", "replace")

    def read_header_stamp(self) -> int:
        seconds, nanoseconds = self.read_values("iI", 4)
        self.read_string()
        return int(seconds * NANOSECONDS_PER_SECOND + nanoseconds)


def parse_serialised_candidates(data: bytes) -> tuple[list[DetectorCandidate], int]:
    """Returns what `parse_candidates` would, and the stamp in nanoseconds. Raises BoxError."""
    reader = _CdrReader(data)
    try:
        stamp, count = reader.read_header_stamp(), reader.read_length()
        check_candidate_count(count)
        return [_read_candidate(reader) for _ in range(count)], stamp
    except struct.error as error:
        raise BoxError(
            "the message is not a Detection2DArray of vision_msgs 4",
            code=FaultCode.DETECTION_MESSAGE_CORRUPT,
        ) from error


def _read_candidate(reader: _CdrReader) -> DetectorCandidate:
    reader.read_header_stamp()
    hypotheses = []
    for _ in range(reader.read_length()):
        label = reader.read_string()
        hypotheses.append((reader.read_values("d", 8)[0], label))
        reader.offset += POSE_WITH_COVARIANCE_BYTES
    x, y, _angle, w, h = reader.read_values("ddddd", 8)
    reader.read_string()
    score, label = max(hypotheses, key=lambda item: item[0], default=(1.0, ""))
    return DetectorCandidate(Box.from_centre(x, y, w, h), score, label)
