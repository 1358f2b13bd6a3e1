"""Selects a camera in a bag, and the best of the transports in which it was recorded."""

import re
from contextlib import closing

from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.reader import BagReader
from drci_ros.bags.topics import (
    count_topic_messages,
    find_flight_namespace,
    format_topic_list,
    get_topic_names,
    make_absolute_name,
)
from drci_ros.core.errors import BagError, ImageError
from drci_ros.ros.topics import IMAGE_MESSAGE_TYPES, TRANSPORT_TYPES

# The sub-topics of one camera, best first. The camera's own topic precedes them.
TRANSPORT_NAMES = ("zstd", *TRANSPORT_TYPES, "h264", "h265", "theora")
TRANSPORT_SUFFIX_PATTERN = re.compile(f"(?<=.)(/({'|'.join(TRANSPORT_NAMES)}))+$")
NON_CAMERA_SUFFIXES = ("/debug_image", "/compressedDepth")


def select_image_topics(bag: BagReader, requested_topic: str) -> list[str]:
    """Returns the topics of the requested camera, or of the only one. Raises BagError.

    There is one topic, unless the camera of a recorded flight changed its transport.
    """
    names = get_topic_names(bag, IMAGE_MESSAGE_TYPES)
    if requested_topic:
        candidates = _find_requested_topics(bag, names, make_absolute_name(requested_topic))
    else:
        candidates = _find_only_camera_topics(bag, names)
    if len(candidates) == 1:
        return candidates
    # drci_recorder stores one transport at a time, so together they are one sequence.
    if find_flight_namespace(bag) is not None:
        return sorted(candidates, key=lambda name: -count_topic_messages(bag, name))
    exact_matches = [name for name in candidates if _is_same_topic(name, requested_topic)]
    return exact_matches[:1] or [min(candidates, key=lambda name: _rank_transport(bag, name))]


def _find_requested_topics(bag: BagReader, names: list[str], requested_topic: str) -> list[str]:
    if candidates := [
        name
        for name in names
        if f"{make_absolute_name(name)}/".startswith(f"{requested_topic}/")
        and _get_camera_name(name) == _get_camera_name(requested_topic)
    ]:
        return candidates
    raise BagError(
        f"{bag.name} has no image or video on {requested_topic}. "
        f"Available topics:{format_topic_list(bag)}"
    )


def _find_only_camera_topics(bag: BagReader, names: list[str]) -> list[str]:
    names = [name for name in names if not _get_camera_name(name).endswith(NON_CAMERA_SUFFIXES)]
    if not names:
        raise BagError(f"{bag.name} has no camera topic. Available topics:{format_topic_list(bag)}")
    if len(set(map(_get_camera_name, names))) > 1:
        topic_list = format_topic_list(bag, IMAGE_MESSAGE_TYPES)
        raise BagError(f"{bag.name} has several cameras; set topic to one of:{topic_list}")
    return names


def _is_same_topic(name: str, other_name: str) -> bool:
    return make_absolute_name(name) == make_absolute_name(other_name)


def _get_camera_name(topic_name: str) -> str:
    return TRANSPORT_SUFFIX_PATTERN.sub("", make_absolute_name(topic_name))


def _rank_transport(bag: BagReader, topic_name: str) -> tuple[bool, bool, list[int]]:
    """Lower is better: a readable first message, then one with a stamp, then TRANSPORT_NAMES."""
    suffixes = make_absolute_name(topic_name).removeprefix(_get_camera_name(topic_name))
    order = [TRANSPORT_NAMES.index(suffix) for suffix in suffixes.split("/")[1:]]
    with closing(bag.read_records([topic_name])) as records:
        record = next(records, None)
    if record is None:
        return True, True, order
    image = ImageRecord.from_record(0, record)
    try:
        if image.packet is None:
            image.decode_frame()
    except ImageError:
        return True, not image.stamp, order
    return False, not image.stamp, order
