import hashlib
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, COMPANION, build_command, build_heartbeat
from support.mocks.autopilot import GROUND_STATION, get_sender, pack_message, unpack_messages

from drci_ros.core.errors import LinkError
from drci_ros.mavlink.codec import MavlinkCodec
from drci_ros.mavlink.signing import get_signing_timestamp, read_signing_key

KEY = hashlib.sha256(b"correct horse").digest()
WRONG_KEY = bytes(range(32))
HEARTBEAT_PACKET = pack_message(build_heartbeat(), AUTOPILOT)
PARTIAL_PACKETS = [b"\xfd", b"\xfe", HEARTBEAT_PACKET[:9], HEARTBEAT_PACKET[:-1]]
FUTURE_TIMESTAMP = 2**47
CORRUPT_DATA = st.lists(st.binary() | st.sampled_from(PARTIAL_PACKETS)).map(b"".join)


def pack_commands(count, key=None, timestamp=0, parameter=0.0):
    return [
        pack_message(build_command(index, parameter), GROUND_STATION, key, timestamp + index)
        for index in range(count)
    ]


@given(CORRUPT_DATA, st.sampled_from([None, KEY]), st.booleans())
def test_decoder_resynchronises_after_corrupt_data(corrupt_data, key, is_datagram):
    codec, packets = MavlinkCodec(key), pack_commands(80, key, FUTURE_TIMESTAMP)
    codec.decode(corrupt_data, is_datagram)
    messages = codec.decode(b"".join(packets), is_datagram)
    assert len(messages) >= (80 if is_datagram else 25)
    assert messages[-1].command == 79


@pytest.mark.parametrize("marker", [0xFD, 0xFE])
def test_signed_stream_resynchronises_when_every_timestamp_contains_a_start_marker(marker):
    for length in range(256):
        # These two bytes of the timestamp stay the same for 168 s.
        timestamp = FUTURE_TIMESTAMP | marker << 24 | length << 32
        packets = pack_commands(80, KEY, timestamp)
        messages = MavlinkCodec(KEY).decode(packets[0][-9:] + b"".join(packets[1:]))
        assert [message.command for message in messages[-25:]] == list(range(55, 80))


@given(st.integers(0, 56), st.integers(0, 3), st.binary(max_size=3), st.integers(1, 300))
def test_signed_stream_delivers_no_corrupt_or_repeated_packet(offset, length, data, chunk_size):
    codec, messages = MavlinkCodec(KEY), []
    stream = bytearray(b"".join(pack_commands(80, KEY, FUTURE_TIMESTAMP, 0.5)))
    stream[offset : offset + length] = data
    for start in range(0, len(stream), chunk_size):
        messages += codec.decode(bytes(stream[start : start + chunk_size]))
    command_ids = [message.command for message in messages]
    assert command_ids == sorted(set(command_ids))
    assert set(command_ids) >= set(range(10, 80))
    assert {message.param1 for message in messages} == {0.5}


def test_long_run_of_unknown_messages_loses_no_known_message():
    unknown = HEARTBEAT_PACKET[:9] + b"\x07" + HEARTBEAT_PACKET[10:]
    codec = MavlinkCodec()
    assert len(codec.decode((unknown * 20 + HEARTBEAT_PACKET) * 3)) == 3
    assert codec.corrupt_packet_count == 0


@st.composite
def build_packet(draw):
    """Returns a packet of any message in the dialect, in MAVLink 1 or 2, with any payload."""
    definition = draw(st.sampled_from(list(mav.mavlink_map.values())))
    payload = draw(st.binary(min_size=1, max_size=definition.unpacker.size))
    encoder = mav.MAVLink(None, *draw(st.tuples(st.integers(0, 255), st.integers(0, 255))))
    is_version_1 = definition.id < 256 and draw(st.booleans())
    message = mav.MAVLink_message(definition.id, definition.msgname)
    return message._pack(encoder, definition.crc_extra, payload, is_version_1)


@given(st.lists(build_packet()).map(b"".join), st.integers(1, 300))
def test_decoder_matches_pymavlink_for_any_chunk_size(data, chunk_size):
    codec, messages = MavlinkCodec(), []
    for offset in range(0, len(data), chunk_size):
        messages += codec.decode(data[offset : offset + chunk_size])
    expected_messages = [item for item in unpack_messages(data) if item.get_msgId() >= 0]
    for message, expected in zip(messages, expected_messages, strict=True):
        assert (message.type_name, message.sender) == (expected.get_type(), get_sender(expected))
        for name in expected.get_fieldnames():
            if not isinstance(value := getattr(message, name), bytes):
                np.testing.assert_array_equal(value, getattr(expected, name))


@pytest.mark.parametrize("key", [None, KEY])
def test_unused_messages_are_verified_and_unknown_ones_are_skipped(key):
    codec, message = MavlinkCodec(key), mav.MAVLink_system_time_message(1, 2)
    valid = pack_message(message, AUTOPILOT, key)
    corrupt, unknown = valid[:10] + b"\x07" + valid[11:], valid[:9] + b"\x07" + valid[10:]
    (decoded,) = codec.decode(corrupt + unknown + valid)
    assert (decoded.type_name, decoded.sender) == ("SYSTEM_TIME", AUTOPILOT)
    assert (codec.corrupt_packet_count, codec.bad_signature_count) == (1, 0)


def test_only_packets_with_a_valid_signature_and_a_new_timestamp_are_accepted():
    codec, now = MavlinkCodec(KEY), get_signing_timestamp()

    def is_accepted(key, timestamp, sender=GROUND_STATION):
        return bool(codec.decode(pack_message(build_command(2010), sender, key, timestamp)))

    assert is_accepted(KEY, now)
    assert not is_accepted(KEY, now)
    assert not is_accepted(KEY, now - 61 * 100_000, sender=(254, 190))
    assert not is_accepted(None, now + 1)
    assert not is_accepted(WRONG_KEY, now + 10**10)
    assert is_accepted(KEY, now + 2)
    assert (codec.bad_signature_count, codec.corrupt_packet_count) == (4, 0)
    assert codec.stale_packet_count == 2


def test_outgoing_packets_are_signed_with_the_current_time(monkeypatch):
    codec, start_time = MavlinkCodec(KEY), time.time()
    first = codec.encode(build_heartbeat(), COMPANION)
    monkeypatch.setattr(time, "time", lambda: start_time + 100)
    second = codec.encode(build_heartbeat(), COMPANION)
    assert [message.get_seq() for message in unpack_messages(first + second, KEY)] == [0, 1]
    assert unpack_messages(first, WRONG_KEY) == []
    timestamp = int.from_bytes(second[-12:-6], "little")
    assert timestamp / 1e5 + 1420070400 == pytest.approx(start_time + 100, abs=0.01)


@pytest.mark.parametrize("text", ["correct horse", "correct horse\r\n", KEY.hex().upper() + "\n"])
def test_key_file_contains_a_passphrase_or_a_hex_key(tmp_path, text):
    (tmp_path / "key").write_text(text)
    assert read_signing_key(str(tmp_path / "key")) == KEY


@pytest.mark.parametrize("text", [None, "\n", "my secret\nmy other secret"])
def test_invalid_key_file_error_omits_the_secret(tmp_path, text):
    path = tmp_path / "my secret"
    if text:
        path.write_text(text)
    with pytest.raises(LinkError, match="signing_key_file must") as error:
        read_signing_key(str(path))
    assert "secret" not in str(error.value)


def test_blank_lines_in_a_key_file_are_ignored(tmp_path):
    (tmp_path / "key").write_text(f"  \n{'aB' * 32} \n \t\n")
    assert read_signing_key(str(tmp_path / "key")) == b"\xab" * 32


def test_passphrase_with_a_trailing_space_is_rejected(tmp_path):
    (tmp_path / "key").write_text("open sesame \n")
    with pytest.raises(LinkError, match="ends with a space"):
        read_signing_key(str(tmp_path / "key"))
