"""The parameter file, the docs and the package metadata must agree with the code."""

import configparser
from dataclasses import is_dataclass, replace
from xml.etree import ElementTree

import pytest
import yaml

from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.core.settings import Tuning
from drci_ros.inference.model_file import load_model
from drci_ros.inference.tracking_settings import (
    LongTermSettings,
    SiamFcSettings,
    get_settings_class,
)
from drci_ros.nodes.common.settings import NODE_SETTINGS, PlayerSettings
from drci_ros.replay.settings import ReplaySettings
from drci_ros.simulation.settings import SimulatorSettings
from drci_ros.training.recipe import SECTION_TYPES, DataSourceSettings

# Sections that are mappings have free keys, so they have no settings table.
RECIPE_SETTINGS_CLASSES = (
    DataSourceSettings,
    *(section_type for section_type in SECTION_TYPES.values() if is_dataclass(section_type)),
)
# Each entry is a page in docs/, and the classes whose settings form one table on that page.
SETTINGS_TABLES = [
    ("node.md", NODE_SETTINGS["tracker"]),
    ("cameras.md", NODE_SETTINGS["camera"]),
    ("gimbal.md", NODE_SETTINGS["gimbal"]),
    ("gimbal.md", (SimulatorSettings,)),
    ("follow.md", NODE_SETTINGS["follow"][:1]),
    ("geolocation.md", NODE_SETTINGS["locator"][:1]),
    ("integration.md", NODE_SETTINGS["locator"][2:]),
    ("recording.md", NODE_SETTINGS["recorder"]),
    ("mavlink.md", NODE_SETTINGS["mavros"]),
    ("mavlink.md", NODE_SETTINGS["mavlink"]),
    ("replay.md", (PlaybackRange, InitSettings, ReplaySettings)),
    ("replay.md", (PlayerSettings,)),
    ("models.md", (LongTermSettings,)),
    ("models.md", (SiamFcSettings,)),
    *(("recipes.md", (settings_class,)) for settings_class in RECIPE_SETTINGS_CLASSES),
]


def format_table_row(name, default, spec, has_tuning_column):
    cells = [
        f"`{name}`",
        "empty" if default == "" else f"`{default}`",
        spec.format_allowed_values(),
    ]
    cells += [spec.tuning.value] if has_tuning_column else []
    return f"| {' | '.join(cells)} | {spec.description} |\n"


def format_table_rows(settings_classes):
    specs = [item for settings_class in settings_classes for item in settings_class.get_specs()]
    has_tuning_column = any(spec.tuning is not Tuning.READ_ONLY for _, _, spec in specs)
    return "".join(format_table_row(*item, has_tuning_column) for item in specs)


def test_parameter_file_matches_tracker_defaults(repository_root):
    parameter_file = yaml.safe_load((repository_root / "config" / "tracker.yaml").read_text())
    assert parameter_file["/**"]["ros__parameters"] == {
        name: default
        for settings_class in NODE_SETTINGS["tracker"]
        for name, default, _ in settings_class.get_specs()
    }


@pytest.mark.parametrize(("page_name", "settings_classes"), SETTINGS_TABLES)
def test_documented_table_matches_settings(repository_root, page_name, settings_classes):
    expected_rows = format_table_rows(settings_classes)
    page_text = (repository_root / "docs" / page_name).read_text()
    assert expected_rows in page_text, f"{page_name} must contain these rows:\n{expected_rows}"


@pytest.mark.parametrize("model_name", ["fast", "paper"])
def test_shipped_model_has_default_tracking_settings(model_name):
    stored_settings = replace(load_model(model_name).tracking, chance_frames=0)
    assert stored_settings == get_settings_class(model_name)()


def test_setup_cfg_and_package_xml_have_same_version(repository_root):
    setup_config = configparser.ConfigParser()
    setup_config.read(repository_root / "setup.cfg")
    manifest = ElementTree.parse(repository_root / "package.xml")
    assert manifest.findtext("version") == setup_config["metadata"]["version"]
