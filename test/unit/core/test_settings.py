import math

import pytest

from drci_ros.control.settings import FollowSettings, GimbalSettings, LineOfSightSettings
from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Tuning
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.nodes.common.settings import NODE_SETTINGS, TrackerNodeSettings
from drci_ros.pipeline.settings import LensSettings

# Each value is tighter than the default.
TIGHTER_VALUES = {
    FollowSettings: {
        "max_speed": 2,
        "max_acceleration": 1,
        "max_yaw_rate": 20,
        "stand_off": 8,
        "min_height": 6,
        "leash": 50,
        "longest_loss": 0,
        "max_jump": 3,
        "size_tolerance": 0.2,
    },
    GimbalSettings: {
        "max_gimbal_rate": 30,
        "max_gimbal_acceleration": 100,
        "min_tilt": -60,
        "max_tilt": 0,
        "min_pan": -170,
        "max_pan": 170,
    },
    MavlinkSettings: {
        "speed_limit": 2,
        "climb_limit": 0.5,
        "yaw_rate_limit": 30,
        "gimbal_rate_limit": 60,
        "autopilot_timeout": 1,
    },
}


@pytest.mark.parametrize("settings_class", TIGHTER_VALUES)
def test_safety_limits_can_only_be_tightened_while_following(settings_class):
    defaults, values = settings_class(), TIGHTER_VALUES[settings_class]
    limit_tunings = Tuning.UPPER_LIMIT, Tuning.LOWER_LIMIT
    assert values.keys() == {
        name for name, _, spec in defaults.get_specs() if spec.tuning in limit_tunings
    }
    tightened = defaults.apply_changes(values, is_following=True)
    assert tightened == settings_class(**values)
    assert tightened.apply_changes(values, is_following=True) == tightened
    for name in values:
        change = {name: getattr(defaults, name)}
        with pytest.raises(SettingError, match=f"{name} is a safety limit"):
            tightened.apply_changes(change, is_following=True)
        assert tightened.apply_changes(change, is_following=False) != tightened


@pytest.mark.parametrize(
    ("settings", "name", "values"),
    [
        (LensSettings(60), "field_of_view", (0, 50, 70)),
        (LineOfSightSettings(), "camera_delay", (0, 0.2)),
        (FollowSettings(follow_height=10), "follow_height", (0, 6, 20)),
        (MavlinkSettings(), "zoom_delay", (0, 0.2)),
        (MavlinkSettings(max_field_of_view=60, min_field_of_view=6), "max_field_of_view", (50, 70)),
    ],
)
def test_values_that_change_the_range_or_the_height_are_fixed_while_following(
    settings, name, values
):
    assert settings.apply_changes({name: getattr(settings, name)}, is_following=True) == settings
    for value in values:
        with pytest.raises(SettingError, match=f"{name} cannot change while following"):
            settings.apply_changes({name: value}, is_following=True)
        assert getattr(settings.apply_changes({name: value}, is_following=False), name) == value


def test_gains_can_change_in_both_directions_while_following():
    for gain in (1, 9):
        settings = GimbalSettings().apply_changes({"gimbal_gain": gain}, is_following=True)
        assert repr(settings.gimbal_gain) == f"{gain}.0"


def test_rules_between_settings_apply_to_the_result_of_a_request():
    settings = FollowSettings(follow_height=6)
    with pytest.raises(SettingError, match="above min_height"):
        settings.apply_changes({"min_height": 8}, is_following=False)
    settings.apply_changes({"min_height": 8, "follow_height": 9}, is_following=False)


@pytest.mark.parametrize("value", [640.5, math.nan, math.inf, True, "640"])
def test_integer_setting_refuses_other_values(value):
    with pytest.raises(SettingError, match="debug_width must be of type int"):
        TrackerNodeSettings().apply_changes({"debug_width": value}, is_following=False)


def test_changeable_settings_are_numbers_with_a_range():
    for node_type, settings_classes in NODE_SETTINGS.items():
        for name, default, spec in (item for cls in settings_classes for item in cls.get_specs()):
            if spec.tuning is not Tuning.READ_ONLY:
                assert spec.limits, name
                assert node_type in ("tracker", "gimbal", "follow", "locator", "mavlink", "mavros")
            # `adopt_shared_changes` reads only floats.
            assert isinstance(default, float) or not spec.is_shared, name
