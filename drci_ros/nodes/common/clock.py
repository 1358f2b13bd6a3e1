"""ROS time and monotonic time: clock readings, message ages and the use_sim_time guard."""

import time

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from drci_ros.core.errors import SettingError
from drci_ros.core.time import NANOSECONDS_PER_SECOND, ClockReading


def read_stamp(node: Node) -> int:
    """Returns the ROS time in nanoseconds."""
    if node.get_parameter("use_sim_time").value:
        return int(node.get_clock().now().nanoseconds)
    # The same clock as rclpy's, which takes five times as long to read.
    return time.time_ns()


def read_clocks(node: Node) -> ClockReading:
    return ClockReading(read_stamp(node) / NANOSECONDS_PER_SECOND, time.monotonic())


def compute_message_age(stamp: int, node: Node, queue_delay_seconds: float) -> float:
    """Returns a message's age in seconds, which is negative if `stamp` is in the future.

    `stamp` is in nanoseconds, and zero means now. `queue_delay_seconds` is how long the message
    may have waited while this process was stalled. It is returned if its magnitude is larger.
    """
    stamp_age_seconds = (read_stamp(node) - stamp) / NANOSECONDS_PER_SECOND if stamp else 0.0
    return max(stamp_age_seconds, queue_delay_seconds, key=abs)


def forbid_simulated_time(node: Node, simulator_hint: str) -> None:
    """Raises SettingError if use_sim_time is set, and rejects later attempts to set it.

    With a bag's clock, its recorded commands would pass the age check and move a real aircraft.
    """
    reason = (
        "use_sim_time is refused on a link that may reach a real aircraft; "
        f"for a simulator, {simulator_hint}"
    )

    def validate_parameters(parameters: list[Parameter]) -> SetParametersResult:
        if any(parameter.name == "use_sim_time" and parameter.value for parameter in parameters):
            return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)

    if node.get_parameter("use_sim_time").value:
        raise SettingError(reason)
    node.add_on_set_parameters_callback(validate_parameters)
