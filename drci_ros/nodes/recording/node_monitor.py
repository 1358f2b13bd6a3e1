"""Collects the parameters and diagnostics of the other nodes, for the recorder."""

import posixpath
import time
from collections.abc import Callable, Mapping
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterEvent, ParameterType, ParameterValue
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.node import Node
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.task import Future

from drci_ros.bags.serialisation import deserialise_record, serialise_message
from drci_ros.bags.storage.base import BagRecord, BagTopic
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.inference.model_file import MODEL_HASH_KEY
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.nodes.common.messages import build_key_values
from drci_ros.nodes.recording.raw_subscriber import MessageCallback, PublisherList, RawSubscriber
from drci_ros.recording.credentials import CredentialFilter
from drci_ros.ros import topics
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

DIAGNOSTICS_TOPIC = BagTopic(topics.DIAGNOSTICS.name, topics.DIAGNOSTICS.message_type)
NODE_REFRESH_SECONDS = 2.0
# An event that appears to be older has a stamp from another clock, and is recorded at its arrival.
MAX_EVENT_AGE_NANOSECONDS = 2 * NANOSECONDS_PER_SECOND
# A node that receives a request before it has discovered the client stalls while it responds.
PARAMETER_REQUEST_DELAY_SECONDS = 1.0
PARAMETER_VALUE_FIELDS = {
    ParameterType.PARAMETER_BOOL: "bool_value",
    ParameterType.PARAMETER_INTEGER: "integer_value",
    ParameterType.PARAMETER_DOUBLE: "double_value",
    ParameterType.PARAMETER_STRING: "string_value",
    ParameterType.PARAMETER_BYTE_ARRAY: "byte_array_value",
    ParameterType.PARAMETER_BOOL_ARRAY: "bool_array_value",
    ParameterType.PARAMETER_INTEGER_ARRAY: "integer_array_value",
    ParameterType.PARAMETER_DOUBLE_ARRAY: "double_array_value",
    ParameterType.PARAMETER_STRING_ARRAY: "string_array_value",
}


class NodeMonitor:
    """Collects the parameters and diagnostics of the namespace's drci nodes, redacted.

    Both callbacks receive a serialised DiagnosticArray.

    Args:
        record_parameters: Receives all known parameters whenever any of them changes.
    """

    def __init__(
        self,
        node: Node,
        record_parameters: MessageCallback,
        record_diagnostics: Callable[[bytes], None],
    ) -> None:
        self._node = node
        self._record_parameters = record_parameters
        self._record_diagnostics = record_diagnostics
        self._name_prefix = posixpath.join(node.get_namespace(), "drci_")
        self._parameters: dict[str, Mapping[str, str]] = {}
        self._last_record_time = 0
        self._credential_filter = CredentialFilter()
        self._readers: dict[str, _ParameterReader] = {}
        self._node_instances: set[tuple[str, bytes]] = set()
        self._parameter_publishers = PublisherList(
            node, topics.PARAMETER_EVENTS.name, NODE_REFRESH_SECONDS
        )
        create_subscription(node, topics.PARAMETER_EVENTS, self._on_parameter_event, is_raw=True)
        self._diagnostics_subscriber = RawSubscriber(node, DIAGNOSTICS_TOPIC, self._on_diagnostics)
        # This topic identifies the bag as a flight recording, however short the flight is.
        self._record_all_parameters()

    def poll_nodes(self) -> None:
        """Reads the diagnostics, and requests the parameters of new nodes. Call it periodically."""
        self._diagnostics_subscriber.update_subscription()
        # A killed node's name stays in the graph, but a restarted node's publisher has a new GID.
        node_instances = {
            (posixpath.join(info.node_namespace, info.node_name), bytes(info.endpoint_gid))
            for info in self._parameter_publishers.poll_publishers()
        }
        for full_name, _ in node_instances - self._node_instances:
            if full_name.startswith(self._name_prefix):
                if full_name not in self._readers:
                    callback = partial(self._update_parameters, posixpath.basename(full_name))
                    self._readers[full_name] = _ParameterReader(self._node, full_name, callback)
                self._readers[full_name].schedule_request()
        self._node_instances = node_instances
        for reader in self._readers.values():
            reader.send_request_if_due()

    def _on_diagnostics(self, data: bytes, _monotonic_nanoseconds: int | None) -> None:
        try:
            message = deserialise_record(BagRecord(DIAGNOSTICS_TOPIC, 0, data))
        except BagError:  # Another driver's text may be invalid UTF-8.
            return
        # Other drivers' statuses are dropped, because they could hold secrets in any format.
        message.status = [
            status for status in message.status if f"/{status.name}".startswith(self._name_prefix)
        ]
        for status in message.status:
            values = {pair.key: pair.value for pair in status.values}
            redacted_values = self._credential_filter.redact_values(status.name, values)
            status.message = self._credential_filter.redact_event(status.name, status.message)
            for pair in status.values:
                pair.value = redacted_values[pair.key]
            if MODEL_HASH_KEY in values:
                model_values = {key: values.get(key, "") for key in ("model", MODEL_HASH_KEY)}
                self._update_parameters(topics.MODEL_STATUS_NAME, model_values)
        if message.status:
            self._record_diagnostics(bytes(serialise_message(message)))

    def _on_parameter_event(self, data: bytes) -> None:
        # MAVROS publishes an event for each of the autopilot's parameters.
        if self._name_prefix.encode() not in data:
            return
        event = deserialize_message(data, ParameterEvent)
        changes = {
            item.name: _format_parameter_value(item.value) for item in event.changed_parameters
        }
        if not (changes and event.node.startswith(self._name_prefix)):
            return
        if reader := self._readers.get(event.node):
            reader.changes_since_request |= changes
        age = read_stamp(self._node) - convert_stamp_to_nanoseconds(event.stamp)
        change_time = time.monotonic_ns() - age if 0 < age < MAX_EVENT_AGE_NANOSECONDS else None
        name = posixpath.basename(event.node)
        self._update_parameters(name, {**self._parameters.get(name, {}), **changes}, change_time)

    def _update_parameters(
        self, status_name: str, values: Mapping[str, str], monotonic_nanoseconds: int | None = None
    ) -> None:
        values = self._credential_filter.redact_values(status_name, values)
        if self._parameters.get(status_name) != values:
            self._parameters[status_name] = values
            self._record_all_parameters(monotonic_nanoseconds)

    def _record_all_parameters(self, monotonic_nanoseconds: int | None = None) -> None:
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        for name, values in sorted(self._parameters.items()):
            message.status.append(DiagnosticStatus(name=name, values=build_key_values(values)))
        # Each message has every node's values, so a reordering in the bag would undo a change.
        self._last_record_time = max(
            monotonic_nanoseconds or time.monotonic_ns(), self._last_record_time + 1
        )
        self._record_parameters(serialize_message(message), self._last_record_time)


class _ParameterReader:
    """Requests all parameters of one node, and retries until the node responds.

    Attributes:
        changes_since_request: They override the response, which can arrive after a newer event.
    """

    def __init__(
        self, node: Node, remote_name: str, callback: Callable[[dict[str, str]], None]
    ) -> None:
        self._list_client = node.create_client(ListParameters, f"{remote_name}/list_parameters")
        self._get_client = node.create_client(GetParameters, f"{remote_name}/get_parameters")
        self.changes_since_request: dict[str, str] = {}
        self._callback = callback
        self._next_request_time: float | None = None
        self._retry_interval_seconds = PARAMETER_REQUEST_DELAY_SECONDS

    def schedule_request(self) -> None:
        self._next_request_time = time.monotonic() + PARAMETER_REQUEST_DELAY_SECONDS
        self._retry_interval_seconds = PARAMETER_REQUEST_DELAY_SECONDS

    def send_request_if_due(self) -> None:
        if self._next_request_time is None or time.monotonic() < self._next_request_time:
            return
        if self._list_client.service_is_ready() and self._get_client.service_is_ready():
            # Exponential backoff, so that pending requests do not accumulate.
            self._next_request_time = time.monotonic() + self._retry_interval_seconds
            self._retry_interval_seconds *= 2
            future = self._list_client.call_async(ListParameters.Request())
            future.add_done_callback(self._on_names)

    def _on_names(self, names_future: Future) -> None:
        names = sorted(names_future.result().result.names)
        self.changes_since_request = {}
        values_future = self._get_client.call_async(GetParameters.Request(names=names))
        values_future.add_done_callback(partial(self._on_values, names))

    def _on_values(self, names: list[str], values_future: Future) -> None:
        self._next_request_time = None
        values = map(_format_parameter_value, values_future.result().values)
        self._callback(dict(zip(names, values, strict=False)) | self.changes_since_request)


def _format_parameter_value(value: ParameterValue) -> str:
    field_name = PARAMETER_VALUE_FIELDS.get(value.type)
    return str(getattr(value, field_name)) if field_name else ""
