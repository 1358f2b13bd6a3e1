"""Which texts count as stream addresses, and are therefore refused in place of a path."""

import pytest

from drci_ros.core.redaction import is_stream_address


@pytest.mark.parametrize(
    "path", ["runs/2027-01-08T14:46:27+00:00/boxes.csv", "~/flight_09:05/bag", "14:46:27/bag"]
)
def test_path_with_a_time_of_day_is_not_a_stream_address(path):
    assert not is_stream_address(path)


@pytest.mark.parametrize(
    "text", ["127.0.0.10:55/key", "camera10:554/key", "rtsp//camera:8554/key", "12:34@camera/key"]
)
def test_url_without_a_valid_scheme_is_a_stream_address(text):
    assert is_stream_address(text)
