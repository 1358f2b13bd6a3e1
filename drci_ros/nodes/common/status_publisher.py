"""The tracker node's `~/state`, `~/status` and `~/selection_result`."""

from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node
from rclpy.publisher import Publisher
from std_msgs.msg import String

from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.nodes.common.messages import build_header, build_key_values
from drci_ros.pipeline.selection_result import SelectionResult
from drci_ros.pipeline.state import StatusReason, TrackerStatus, TrackingState
from drci_ros.ros import topics

STATUS_PERIOD_SECONDS = 0.5
STATUS_LEVELS = {
    StatusReason.NO_IMAGES: DiagnosticStatus.ERROR,
    StatusReason.FROZEN_FEED: DiagnosticStatus.WARN,
    StatusReason.TARGET_LOST: DiagnosticStatus.WARN,
}


class StatusPublisher:
    """Publishes each change, and passes it to the callbacks in this process.

    Attributes:
        status: The current status.
    """

    def __init__(self, node: Node) -> None:
        self.status = TrackerStatus(TrackingState.IDLE, StatusReason.NO_IMAGES, 0)
        self.status_callbacks: list[Callable[[TrackerStatus], object]] = []
        self.selection_callbacks: list[Callable[[SelectionResult], object]] = []
        self._node = node
        self._state_publisher = create_publisher(node, topics.TRACKER_STATE.to_private())
        self._status_publisher = create_publisher(node, topics.TRACKER_STATUS.to_private())
        self._result_publisher = create_publisher(
            node, topics.TRACKER_SELECTION_RESULT.to_private()
        )

    def update_status(self, status: TrackerStatus) -> None:
        if status != self.status:
            previous, self.status = self.status, status
            if status.state is not previous.state:
                self.publish_state()
            self.publish_status()
            for callback in self.status_callbacks:
                callback(status)

    def publish_state(self) -> None:
        self._state_publisher.publish(String(data=self.status.state.value))

    def publish_status(self) -> None:
        """Call it every STATUS_PERIOD_SECONDS."""
        if self._status_publisher.get_subscription_count():
            status = self.status
            level = STATUS_LEVELS.get(status.reason, DiagnosticStatus.OK)
            self._publish(self._status_publisher, level, status.state.value, status.to_key_values())

    def publish_selection_result(self, result: SelectionResult) -> None:
        # Also without a subscriber, because the sender's subscription may not be discovered yet.
        level = DiagnosticStatus.OK if result.is_accepted else DiagnosticStatus.WARN
        self._publish(self._result_publisher, level, result.detail, result.to_key_values())
        for callback in self.selection_callbacks:
            callback(result)

    def _publish(
        self, publisher: Publisher, level: bytes, summary: str, values: dict[str, str]
    ) -> None:
        name = self._node.get_fully_qualified_name().lstrip("/")
        status = DiagnosticStatus(
            level=level, name=name, message=summary, values=build_key_values(values)
        )
        header = build_header(read_stamp(self._node))
        publisher.publish(DiagnosticArray(header=header, status=[status]))
