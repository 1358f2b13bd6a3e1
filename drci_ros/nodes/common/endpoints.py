"""Creates rclpy publishers and subscriptions from the specifications in `ros.topics`."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from drci_ros.nodes.common.event_loop import get_event_loop
from drci_ros.nodes.common.simulation_guard import get_simulation_guard
from drci_ros.ros.topics import QosSpec, TopicSpec

FLUSH_TIMEOUT_SECONDS = 1
# The lifetime of a second subscription, which receives the latched messages that were discarded.
REDELIVERY_SECONDS = 5.0


class PolledCallbackGroup(ReentrantCallbackGroup):  # type: ignore[misc]
    """Hides subscriptions from the executor, whose cost per message far exceeds that of polling."""

    def can_execute(self, _entity: object) -> bool:
        return False


def create_publisher(node: Node, topic: TopicSpec, qos: QosSpec | None = None) -> Publisher:
    """`qos` overrides `topic.publisher_qos`."""
    profile = build_qos_profile(qos or topic.publisher_qos)
    message_class = import_message_class(topic.message_type)
    return get_simulation_guard().guard_output(
        node, lambda: node.create_publisher(message_class, topic.name, profile)
    )


def create_subscription(
    node: Node,
    topic: TopicSpec,
    callback: Callable[[Any], object],
    qos: QosSpec | None = None,
    *,
    is_raw: bool = False,
) -> Subscription:
    """`qos` overrides `topic.subscriber_qos`. With `is_raw`, `callback` receives CDR bytes."""
    qos = qos or topic.subscriber_qos
    profile = build_qos_profile(qos)
    message_class = import_message_class(topic.message_type)
    # On Humble, a subscription that is destroyed with a callback pending never unlocks a mutually
    # exclusive group. The event loop serialises the callbacks anyway.
    group = ReentrantCallbackGroup()

    def receive_latched_again() -> None:
        subscription = create_subscription(node, topic, callback, qos, is_raw=is_raw)
        get_event_loop().call_later(REDELIVERY_SECONDS, node.destroy_subscription, subscription)

    on_resume = receive_latched_again if qos.is_latched else None
    guarded_callback = get_simulation_guard().guard_input(node, callback, on_resume)
    return node.create_subscription(
        message_class, topic.name, guarded_callback, profile, callback_group=group, raw=is_raw
    )


def create_polled_subscription(
    node: Node, topic: TopicSpec, qos: QosSpec | None = None
) -> Subscription:
    """For use with `take_messages`, which bypasses the simulation guard."""
    return node.create_subscription(
        import_message_class(topic.message_type),
        topic.name,
        # The guard must create its marker before any other endpoint.
        get_simulation_guard().guard_input(node, lambda _: None, None),
        build_qos_profile(qos or topic.subscriber_qos),
        callback_group=PolledCallbackGroup(),
    )


def take_messages(
    subscription: Subscription, *, is_raw: bool = False
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields each queued message with its DDS metadata, without the executor.

    It takes at most the queue's depth, so that a fast publisher cannot stall the event loop.
    """
    with subscription.handle:
        for _ in range(subscription.qos_profile.depth):
            if not (taken := subscription.handle.take_message(subscription.msg_type, is_raw)):
                return
            yield taken


def flush_publisher(publisher: Publisher) -> None:
    """Waits until reliable subscribers have acknowledged every message, or for the timeout."""
    publisher.wait_for_all_acked(Duration(seconds=FLUSH_TIMEOUT_SECONDS))


def build_qos_profile(qos: QosSpec) -> QoSProfile:
    reliability = ReliabilityPolicy.RELIABLE if qos.is_reliable else ReliabilityPolicy.BEST_EFFORT
    durability = DurabilityPolicy.TRANSIENT_LOCAL if qos.is_latched else DurabilityPolicy.VOLATILE
    return QoSProfile(depth=qos.depth, reliability=reliability, durability=durability)


def import_message_class(message_type: str) -> Any:
    """`message_type` has the form `PACKAGE/msg/NAME`."""
    package, _, class_name = message_type.split("/")
    return getattr(import_module(f"{package}.msg"), class_name)
