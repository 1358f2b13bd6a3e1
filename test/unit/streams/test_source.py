import re
import shlex
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros.core.errors import ImageError, SettingError
from drci_ros.core.redaction import redact_source
from drci_ros.streams.source import parse_live_source

# The arguments are the secret, the quoted secret, and a quoted URL with the secret.
SOURCE_TEMPLATES = (
    "rtsp://pilot:{0}@127.0.0.1:554/main",
    " rtsp://pilot:{0}@127.0.0.1/main",
    "rtsp://{0}@127.0.0.1",
    "rtsp:/pilot:{0}@127.0.0.1",
    "rtsp//pilot:{0}@127.0.0.1",
    "pilot:{0}@127.0.0.1",
    "127.0.0.1/{0}",
    "https://127.0.0.1/{0}",
    "rtsp://127.0.0.1/live/{0}",
    "rtsp://127.0.0.1?auth={0}",
    "udp://pilot:{0}@127.0.0.1:5600",
    "rtp://127.0.0.1:5600?key={0}",
    "rtspsrc user-pw={1} ! decodebin",
    "rtspsrc location={2} ! decodebin",
)


@pytest.mark.parametrize("text", ["", "gone.mp4", "wow!.mp4", "/dev/shm", "/dev/shm/gone.mp4"])
def test_file_path_is_not_a_live_source(text):
    assert parse_live_source(text) is None


def test_existing_file_is_not_parsed_as_pipeline(tmp_path):
    (path := tmp_path / "take 1 ! best.mp4").touch()
    assert parse_live_source(str(path)) is None


@pytest.mark.parametrize("text", ["/dev/video93", "/dev/v4l/by-id/usb-gimbal-video-index0"])
def test_missing_device_is_a_live_source(text):
    assert parse_live_source(text).device == text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("http://pilot:hunter2@127.0.0.1/video", "unsupported URL scheme 'http'.*pipeline"),
        ("rtsp://pilot:hunter2/x@127.0.0.1/main", "%2F"),
        ("rtsp://pilot:hunter2@127.0.0.1:99999/main", "0 to 65535"),
        ("rtsp:/pilot:hunter2@127.0.0.1", "rtsp:/127.0.0.1: .*scheme://host"),
        ("rtsp:///main", "no host"),
        ("udp://127.0.0.1", "no port"),
        ("rtp://127.0.0.1:5600?codec=vp8", "h264 or h265"),
        ("rtp://127.0.0.1:5600?payload=3", "96 to 127"),
        ("rtspsrc user-pw=hunter2 location='x ! decodebin", "closing quotation"),
    ],
)
def test_invalid_source_error_names_cause_and_omits_password(text, expected_message):
    with pytest.raises(ImageError, match=expected_message) as error_info:
        parse_live_source(text)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        (" rtsp://pilot:hun@ter 2@127.0.0.1:554/main?auth=hunter2", "rtsp://127.0.0.1:554"),
        ("rtsps://[::1]/hunter2", "rtsps://[::1]"),
        ("rtsp://127.0.0.1/main?user=a@hunter2", "rtsp://***"),
        ("rtspsrc location='rtsp://pilot:hun ter@127.0.0.1' ! decodebin", "GStreamer pipeline"),
        ("/dev/v4l/by-path/pci-0000:00:14.0-video", "/dev/v4l/by-path/pci-0000:00:14.0-video"),
    ],
)
def test_name_has_only_scheme_host_and_port(text, expected_name):
    assert parse_live_source(text).name == expected_name


@given(
    st.sampled_from(SOURCE_TEMPLATES),
    st.lists(st.text(" @/#?:=&%![]'\"\\é", max_size=2), min_size=3, max_size=3),
)
@settings(max_examples=500)
def test_no_part_of_a_secret_is_shown(template, separators):
    secret = "{}Zq{}7391{}Kxvwyjqz".format(*separators)
    text = template.format(secret, shlex.quote(secret), shlex.quote(f"rtsp://a:{secret}@127.0.0.1"))
    outputs = [redact_source(text)]
    try:
        source = parse_live_source(text, f"headers={shlex.quote(secret)}")
        echo = f"failed at <{secret}>, '{quote(secret)}' or {secret[:-2]}"
        outputs += [source.name, repr(source), source.redact_message(echo)]
    except ImageError as error:
        outputs += traceback.format_exception(error)
    assert not re.search("Zq|7391|Kxvwyj", "".join(outputs))


def test_options_override_defaults_and_their_passwords_are_redacted():
    source = parse_live_source("rtsps://127.0.0.1/main", "tls_verify=0 headers='token=hunter2 a'")
    assert (source.options["tls_verify"], source.options["headers"]) == ("0", "token=hunter2 a")
    assert "hunter2" not in source.redact_message("sent hunter2") + repr(source)


@pytest.mark.parametrize("text", ["rtsp_transport;udp", "=1", "hunter2", "key='hunter2", "a= b"])
def test_invalid_options_error_shows_the_syntax(text):
    with pytest.raises(SettingError, match="name=value") as error_info:
        parse_live_source("rtsp://127.0.0.1/main", text)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("udp://127.0.0.1:5600", "", True),
        ("/dev/video93", "input_format=h264", True),
        ("/dev/video93", "", False),
        ("videotestsrc ! videoflip", "", False),
    ],
)
def test_only_encoded_sources_can_have_packets(text, options, expected):
    assert parse_live_source(text, options).can_have_packets == expected
