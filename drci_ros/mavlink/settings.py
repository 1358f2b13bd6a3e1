"""Settings of the MAVLink node.

Launch files import this module, so it must not import pymavlink.
"""

from dataclasses import dataclass

from drci_ros.control.settings import define_camera_delay, define_fixed_lens
from drci_ros.core.errors import SettingError
from drci_ros.core.faults import FaultCode
from drci_ros.core.redaction import redact_source
from drci_ros.core.settings import Tuning, define_setting
from drci_ros.mavlink.video_url import parse_video_url
from drci_ros.vehicle.settings import VelocityGateSettings


@dataclass(frozen=True)
class MavlinkSettings(VelocityGateSettings):
    url: str = define_setting(
        "Address of the link: udpout:IP:PORT, udpin:IP:PORT or DEVICE,BAUD",
        "udpout:127.0.0.1:14550",
    )
    system_id: int = define_setting(
        "The vehicle's system id; 0 uses that of the first autopilot heartbeat", 0, (0, 255)
    )
    component_id: int = define_setting(
        "This node's component id. It must differ from that of any real camera", 105, (100, 105)
    )
    gimbal_id: int = define_setting(
        "The gimbal's device id, as the autopilot reports it; 0 uses the lowest", 0, (0, 255)
    )
    gimbal_rate_limit: float = define_setting(
        "Maximum rate of any gimbal command on each axis, in deg/s",
        120.0,
        (1, 720),
        tuning=Tuning.UPPER_LIMIT,
    )
    attitude_rate: float = define_setting(
        "Requested rate of attitude messages, in Hz. It is reduced on a slow serial port",
        50.0,
        (1, 100),
    )
    autopilot_timeout: float = define_setting(
        "Gimbal control stops after this many seconds without a message from the autopilot",
        1.5,
        (0.2, 10),
        tuning=Tuning.UPPER_LIMIT,
    )
    # The default is the largest that the tracker accepts even with no frame history.
    downlink_delay: float = define_setting(
        "Latency from an image's detections to the arrival of a click on that image, in seconds",
        0.25,
        (0, 30),
        tuning=Tuning.ALWAYS,
    )
    video_stream_url: str = define_setting(
        "Address at which the ground station receives the video; empty keeps its own setting",
        "",
        redact=redact_source,
    )
    announce_camera: str = define_setting(
        "When ground stations see this node as a camera; armed lets QGroundControl 5.0 record",
        "always",
        choices=("always", "armed"),
    )
    geo_status_rate: float = define_setting(
        "Rate of CAMERA_TRACKING_GEO_STATUS in Hz; 0 sends it only on request", 0.0, (0, 10)
    )
    zoom_component: int = define_setting(
        "Component id that reports the video's zoom; 0 uses the only camera, and -1 none",
        0,
        (-1, 255),
    )
    max_field_of_view: float = define_setting(
        "Horizontal field of view at zoom level 0, in degrees; 0 uses CAMERA_FOV_STATUS instead",
        0.0,
        (0, 170),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
    )
    min_field_of_view: float = define_setting(
        "Horizontal field of view at zoom level 100, in degrees",
        0.0,
        (0, 170),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
    )
    zoom_delay: float = define_setting(
        "Latency from the lens's motion to the arrival of its report, in seconds",
        0.05,
        (0, 1),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
    )
    camera_delay: float = define_camera_delay()
    fixed_lens: bool = define_fixed_lens()
    signing_key_file: str = define_setting(
        "A file with the signing passphrase, or the key as 64 hex digits; empty for no signing", ""
    )
    simulated_link: bool = define_setting(
        "Declares that a loopback url is a simulator, which allows use_sim_time and simulated data",
        False,
    )
    mavros: bool = define_setting(
        "Whether the MAVROS bridge handles following instead of this node", False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_video_url(self.video_stream_url)
        min_angle, max_angle = self.min_field_of_view, self.max_field_of_view
        if (min_angle or max_angle) and not 0 < min_angle < max_angle:
            raise SettingError(
                f"min_field_of_view is {min_angle:g} and max_field_of_view is {max_angle:g}; "
                "expected 0 < min_field_of_view < max_field_of_view, or both 0"
            )
        if self.zoom_component == 1 and not max_angle:
            raise SettingError(
                "zoom_component 1 needs min_field_of_view and max_field_of_view, because an "
                "autopilot's CAMERA_FOV_STATUS does not follow the zoom"
            )
        if self.zoom_component == self.component_id:
            raise SettingError(
                f"zoom_component equals this node's component_id, {self.component_id}; "
                "expected the id of the real camera"
            )


def check_downlink_delay(downlink_delay: float, history_seconds: float) -> None:
    """Raises SettingError if the tracker would refuse the ground station's selections."""
    if downlink_delay > max(history_seconds, MavlinkSettings.downlink_delay):
        raise SettingError(
            f"downlink_delay ({downlink_delay:g}) exceeds history_seconds ({history_seconds:g}), "
            "so the tracker would not have the image that the operator clicked on; "
            "increase history_seconds",
            code=FaultCode.SELECTION_STAMP_NOT_IN_HISTORY,
        )
