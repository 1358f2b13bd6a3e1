"""Selects topics in a bag by name and message type. Errors list the available topics."""

from collections.abc import Collection

from drci_ros.bags.reader import BagReader
from drci_ros.core.errors import BagError
from drci_ros.ros.topics import DETECTION_ARRAY_TYPE, DETECTION_TYPE, RECORDER_PARAMETERS

DETECTION_MESSAGE_TYPES = (DETECTION_TYPE, DETECTION_ARRAY_TYPE)


def find_topic_by_suffix(
    bag: BagReader, suffixes: Collection[str], message_types: Collection[str]
) -> str | None:
    """Returns the topic, in any namespace, that ends with the first of `suffixes` to match.

    Raises:
        BagError: If several topics end with that suffix.
    """
    names = get_topic_names(bag, message_types)
    for suffix in suffixes:
        matches = [name for name in names if make_absolute_name(name).endswith(f"/{suffix}")]
        if len(matches) > 1:
            topic_list = format_topic_list(bag, message_types)
            raise BagError(f"{bag.name} has several {suffix} topics; choose one:{topic_list}")
        if matches:
            return matches[0]
    return None


def resolve_topic(bag: BagReader, requested_topic: str, message_types: Collection[str]) -> str:
    """Returns the bag's name for `requested_topic`, ignoring outer slashes. Raises BagError."""
    for name in get_topic_names(bag, message_types):
        if make_absolute_name(name) == make_absolute_name(requested_topic):
            return name
    expected_types = " or ".join(message_type.rpartition("/")[2] for message_type in message_types)
    raise BagError(
        f"{bag.name} has no {expected_types} on {requested_topic}. "
        f"Available topics:{format_topic_list(bag)}"
    )


def find_flight_namespace(bag: BagReader) -> str | None:
    """Returns the recorded nodes' namespace, without a trailing slash. Raises BagError.

    Returns None if drci_recorder did not write the bag.
    """
    suffix = RECORDER_PARAMETERS.name
    topic = find_topic_by_suffix(bag, [suffix], [RECORDER_PARAMETERS.message_type])
    return topic and topic.removesuffix(f"/{suffix}")


def count_topic_messages(bag: BagReader, topic_name: str) -> int:
    return sum(count for topic, count in bag.message_counts.items() if topic.name == topic_name)


def format_topic_list(bag: BagReader, message_types: Collection[str] = ()) -> str:
    """Returns one line for each topic of `message_types`, or for every topic if that is empty."""
    return "".join(
        f"\n  {topic.name}  ({topic.message_type}, {count:,} messages)"
        for topic, count in sorted(bag.message_counts.items())
        if topic.message_type in message_types or not message_types
    )


def make_absolute_name(topic_name: str) -> str:
    """Resolves `topic_name` in the root namespace."""
    return "/" + topic_name.strip("/")


def get_topic_names(bag: BagReader, message_types: Collection[str]) -> list[str]:
    topics = bag.message_counts
    return sorted({topic.name for topic in topics if topic.message_type in message_types})
