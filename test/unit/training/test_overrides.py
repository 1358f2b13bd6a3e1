"""Parsing of `drci export --set NAME=VALUE`."""

from dataclasses import asdict

import pytest

from drci_ros.core.errors import SettingError
from drci_ros.inference.tracking_settings import get_settings_class
from drci_ros.training.export.overrides import parse_tracking_overrides


@pytest.mark.parametrize("network_name", ["fast", "paper"])
def test_every_tracking_setting_can_be_overridden(network_name):
    defaults = asdict(get_settings_class(network_name)())
    assignments = [f"{name}={value}" for name, value in defaults.items()]
    assert parse_tracking_overrides(assignments, network_name) == defaults


def test_values_have_setting_type_and_last_assignment_applies():
    assignments = ["glide_match=0.5", " refresh_frames = 12 ", "glide_match=1", "size_rate=5e-1"]
    overrides = parse_tracking_overrides(assignments, "fast")
    assert overrides == {"glide_match": 1.0, "refresh_frames": 12, "size_rate": 0.5}
    assert [type(value) for value in overrides.values()] == [float, int, float]


@pytest.mark.parametrize(
    ("name", "nearest_name"),
    [
        ("glide_mach", "glide_match"),
        ("lose-chance", "lose_chance"),
        ("JUMP_PIXELS", "jump_pixels"),
        ("tracking.size_rate", "size_rate"),
        ("anchor", "anchor_weight"),
    ],
)
def test_unknown_name_error_names_nearest_setting(name, nearest_name):
    with pytest.raises(SettingError, match=f"'{name}'; the nearest valid .* '{nearest_name}'"):
        parse_tracking_overrides([f"{name}=1"], "fast")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("glide_match", "expected NAME=VALUE"),
        ("=1", "expected NAME=VALUE"),
        ("???=1", "nearest valid setting"),
        ("glide_match=", "glide_match must be a number, not ''"),
        ("glide_match=0,5", "glide_match must be a number, not '0,5'"),
        ("refresh_frames=2.5", "refresh_frames must be an integer, not '2.5'"),
        ("refresh_frames=0", "refresh_frames is 0.*1 to 1000"),
        ("glide_match=1.5", r"glide_match is 1\.5.*0 to 1"),
        ("glide_match=nan", "glide_match is nan"),
        ("jump_pixels=inf", "jump_pixels is inf"),
    ],
)
def test_invalid_assignment_is_rejected(assignment, message):
    with pytest.raises(SettingError, match=message):
        parse_tracking_overrides([assignment], "fast")
