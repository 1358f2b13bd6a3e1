"""Classifies nodes as connected to a real aircraft, or as sources of simulated data."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from drci_ros.core.errors import SettingError
from drci_ros.mavlink.address import is_loopback, parse_address
from drci_ros.mavlink.settings import MavlinkSettings


class DataOrigin(Enum):
    REAL = "real"
    SIMULATED = "simulated"


def classify_nodes(parameters_by_type: Mapping[str, Mapping[str, Any]]) -> DataOrigin | None:
    """Returns None if the nodes have neither a link nor a simulated source.

    Raises:
        SettingError: They have both a real link and a simulated source.
    """
    types_by_origin = {
        _classify_node(node_type, parameters): node_type
        for node_type, parameters in parameters_by_type.items()
    }
    origins = [origin for origin in DataOrigin if origin in types_by_origin]
    if len(origins) > 1:
        raise SettingError(
            f"drci_{types_by_origin[DataOrigin.SIMULATED]} is simulated, but "
            f"drci_{types_by_origin[DataOrigin.REAL]} may reach a real aircraft; "
            "a simulated link needs simulated_link, and its url must be on loopback"
        )
    return origins[0] if origins else None


def _classify_node(node_type: str, parameters: Mapping[str, Any]) -> DataOrigin | None:
    if node_type in ("mavlink", "mavros"):
        url = parameters.get("url", MavlinkSettings.url)
        is_simulated = parameters.get("simulated_link") and is_loopback(parse_address(url))
        return DataOrigin.SIMULATED if is_simulated else DataOrigin.REAL
    # A video file is not simulated, because the bench test steers a real gimbal with one.
    is_builtin_scene = node_type == "camera" and not parameters.get("source")
    is_simulated = is_builtin_scene or node_type in ("simulator", "player")
    return DataOrigin.SIMULATED if is_simulated else None
