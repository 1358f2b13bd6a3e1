"""Selects the camera's gimbal among those of the vehicle."""

from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.received_message import ReceivedMessage

# Lower device ids number the autopilot's own mounts. From this value on, they are component ids.
MIN_COMPONENT_DEVICE_ID = 7


class GimbalDeviceSelector:
    """Selects the camera's gimbal: `device_id` or, if that is 0, the lowest id on the vehicle.

    Attributes:
        device_id: The selected id; 0 until a gimbal is known.
        has_gimbal: Whether the selected gimbal has sent a message.
    """

    def __init__(self, device_id: int) -> None:
        self.device_id = self._configured_id = device_id
        self.has_gimbal = False
        self._manager_status_ids: set[int] = set()
        self._attitude_ids: set[int] = set()

    @property
    def attitude_source_components(self) -> set[int]:
        """The component ids that may send its attitude. Some autopilots use the gimbal's id."""
        gimbal_ids = {self.device_id} if self.device_id >= MIN_COMPONENT_DEVICE_ID else set()
        return gimbal_ids | {mav.MAV_COMP_ID_AUTOPILOT1}

    def match_manager_status(self, status: ReceivedMessage) -> bool:
        """Registers the device of a GIMBAL_MANAGER_STATUS. Returns whether it is selected."""
        return self._match_device(status.gimbal_device_id, self._manager_status_ids)

    def match_attitude(self, attitude: ReceivedMessage) -> bool:
        """Does the same for a GIMBAL_DEVICE_ATTITUDE_STATUS from any component of the vehicle."""
        component = attitude.sender.component
        is_from_autopilot = component == mav.MAV_COMP_ID_AUTOPILOT1
        device_id = attitude.gimbal_device_id if is_from_autopilot else component
        return self._match_device(device_id, self._attitude_ids)

    def _match_device(self, device_id: int, known_ids: set[int]) -> bool:
        if device_id and device_id not in known_ids:
            known_ids.add(device_id)
            self.device_id = self._configured_id or min(
                self._manager_status_ids or self._attitude_ids
            )
        # Firmware that supports only one gimbal reports id 0.
        is_selected = device_id in (0, self.device_id)
        self.has_gimbal |= is_selected
        return is_selected
