"""Writes a ROS 2 bag atomically."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import StoragePlugin, Writer

from drci_ros.bags.serialisation import get_ros2_typestore
from drci_ros.core.files import write_directory_atomically

# Version 9 changed the QoS format, and Humble cannot read it.
BAG_VERSION = 8

WriteMessage = Callable[[str, int, Any], None]
"""Takes a topic name, a log time in nanoseconds and a message."""


@contextmanager
def open_bag_writer(
    directory: Path, message_types: Mapping[str, str], storage: str = "mcap"
) -> Iterator[WriteMessage]:
    """Yields a function that writes one message. Raises OutputError.

    Args:
        message_types: The message type of each topic, by topic name.
        storage: "mcap" or "sqlite3".
    """
    typestore, plugin = get_ros2_typestore(), StoragePlugin[storage.upper()]
    with (
        write_directory_atomically(directory) as temporary_path,
        Writer(temporary_path, version=BAG_VERSION, storage_plugin=plugin) as writer,  # type: ignore[arg-type]
    ):
        connections = {
            topic: writer.add_connection(topic, message_type, typestore=typestore)
            for topic, message_type in message_types.items()
        }

        def write_message(topic: str, log_time: int, message: Any) -> None:
            data = typestore.serialize_cdr(message, message_types[topic])
            writer.write(connections[topic], log_time, data)

        yield write_message
