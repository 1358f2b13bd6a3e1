"""Builds camera bags in every supported format, with the libraries' own writers.

An entry is a tuple of a topic name, a log time in nanoseconds and a message.
"""

import gzip
import shutil
import struct

import cv2
import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support.builders.video_packets import build_packet_message, encode_packets

from drci_ros.bags.serialisation import (
    build_detection,
    build_header,
    build_message,
    get_ros2_typestore,
)
from drci_ros.core.boxes import Box
from drci_ros.ros.topics import (
    COMPRESSED_IMAGE_TYPE,
    COMPRESSED_VIDEO_TYPE,
    DETECTION_ARRAY_TYPE,
    FFMPEG_PACKET_TYPE,
    IMAGE_MESSAGE_TYPES,
    IMAGE_TYPE,
    POINT_TYPE,
)

BOX_TOPIC = "/drone/drci_tracker/init_box"
POINT_TOPIC = "/drone/drci_tracker/init_point"
FRAME_ID = "optical"
# From an image's stamp to its log time.
RECEIVE_DELAY_NANOSECONDS = 7 * 10**6


def get_frame_stamp(index):
    """Returns the stamp of frame `index` at 30 Hz, in nanoseconds."""
    return 1_700_000_000 * 10**9 + index * 10**9 // 30


def build_image_entry(bgr_image, index, codec=None, topic="/cam/image_raw"):
    """Builds a CompressedImage if `codec` is a file extension, and otherwise an rgb8 Image."""
    header = build_header(get_frame_stamp(index), FRAME_ID)
    log_time = get_frame_stamp(index) + RECEIVE_DELAY_NANOSECONDS
    if codec:
        data = cv2.imencode(f".{codec}", bgr_image)[1].reshape(-1)
        message = build_message(COMPRESSED_IMAGE_TYPE, header, codec, data)
        return f"{topic}/compressed", log_time, message
    height, width, _ = bgr_image.shape
    data = bgr_image[..., ::-1].reshape(-1)
    message = build_message(IMAGE_TYPE, header, height, width, "rgb8", 0, 3 * width, data)
    return topic, log_time, message


def build_packet_entries(
    packets, form="CompressedImage", topic="/cam/image_raw/video", first_index=0
):
    """Logs the packets at 30 Hz. `form` is one of `video_packets.MESSAGE_FORMS`."""
    message_type = next(name for name in IMAGE_MESSAGE_TYPES if name.endswith(f"/{form}"))
    entries = []
    for index, packet in enumerate(packets, first_index):
        fields = vars(build_packet_message(packet, form, frame_id=FRAME_ID))
        header = build_header(packet.stamp, FRAME_ID)
        fields |= {"header": header} if "header" in fields else {"timestamp": header.stamp}
        message = get_ros2_typestore().types[message_type](**fields)
        entries.append((topic, get_frame_stamp(index) + RECEIVE_DELAY_NANOSECONDS, message))
    return entries


def encode_frame_packets(images, codec="h264", first_index=0, **options):
    """Returns VideoPackets with the stamps of `get_frame_stamp`."""
    stamps = [get_frame_stamp(first_index + index) for index in range(len(images))]
    return encode_packets(images, codec, stamps=stamps, **options)


def build_zstd_entry(bgr_image, index, compress=gzip.compress):
    """Builds a message of zstd_image_transport, whose releases compress with gzip."""
    topic, log_time, image = build_image_entry(bgr_image, index)
    prefix = struct.pack("<IIBII", image.height, image.width, 0, image.step, len(image.encoding))
    data = np.frombuffer(
        prefix + image.encoding.encode() + compress(image.data.tobytes()), np.uint8
    )
    return (
        f"{topic}/zstd",
        log_time,
        build_message(COMPRESSED_IMAGE_TYPE, image.header, "zstd", data),
    )


def build_box_entry(box, index, topic=BOX_TOPIC, arrival_index=None, **fields):
    """Builds a Detection2D for frame `index`, logged just after frame `arrival_index` if set."""
    header = build_header(get_frame_stamp(index), FRAME_ID)
    message = build_detection(header, Box(*map(float, box)), **fields)
    return topic, _get_selection_log_time(index, arrival_index), message


def build_click_entry(point, index, arrival_index=None):
    header = build_header(get_frame_stamp(index), FRAME_ID)
    position = build_message("geometry_msgs/msg/Point", *map(float, point), 0.0)
    message = build_message(POINT_TYPE, header, position)
    return POINT_TOPIC, _get_selection_log_time(index, arrival_index), message


def build_detections_entry(box, index, topic="/drci_tracker/detections", **fields):
    """Builds the tracker's Detection2DArray for frame `index`, which is empty if `box` is None."""
    stamp = get_frame_stamp(index)
    detections = [build_box_entry(box, index, **fields)[2]] if box else []
    message = build_message(DETECTION_ARRAY_TYPE, build_header(stamp, ""), detections)
    return topic, stamp + 2 * RECEIVE_DELAY_NANOSECONDS, message


def build_clip_entries(images, box, codec=None):
    """Returns the entry of the initial box, followed by an entry for each image."""
    image_entries = [build_image_entry(image, index, codec) for index, image in enumerate(images)]
    return [build_box_entry(box, 0), *image_entries]


def sort_entries(entries):
    return sorted(entries, key=lambda entry: entry[1])


def write_ros2_bag(path, entries, storage="MCAP", compression="NONE"):
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    _write_entries(writer, entries, get_ros2_typestore(), get_ros2_typestore().serialize_cdr)
    return path


def write_mcap_file(path, entries, **options):
    """Writes a single file, without metadata.yaml, with the reference MCAP writer."""
    typestore, path, channel_ids = get_ros2_typestore(), path.with_suffix(".mcap"), {}
    with path.open("wb") as file:
        writer = McapWriter(file, **{"compression": CompressionType.LZ4} | options)
        writer.start("ros2")
        for topic, log_time, message in entries:
            message_type = message.__msgtype__
            if topic not in channel_ids:
                definition = typestore.generate_msgdef(message_type, ros_version=2)[0].encode()
                schema_id = writer.register_schema(message_type, "ros2msg", definition)
                channel_ids[topic] = writer.register_channel(topic, "cdr", schema_id)
            data = bytes(typestore.serialize_cdr(message, message_type))
            writer.add_message(channel_ids[topic], log_time, data, log_time)
        writer.finish()
    return path


def write_ros1_bag(path, entries, compression=None):
    path, typestore = path.with_suffix(".bag"), _create_noetic_typestore()
    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    ros1_entries = (
        (topic, log_time, _convert_to_ros1(typestore, message))
        for topic, log_time, message in entries
    )
    _write_entries(writer, ros1_entries, typestore, typestore.serialize_ros1)
    return path


def write_split_bag(path, entries, file_count=12):
    """The default `file_count` is large enough for lexical and numeric order to differ."""
    path.mkdir()
    names = [f"flight_{index}.mcap" for index in range(file_count)]
    for name, indices in zip(names, np.array_split(range(len(entries)), file_count), strict=True):
        write_mcap_file(path / name, [entries[index] for index in indices])
    metadata = f"rosbag2_bagfile_information:\n  relative_file_paths: {names}\n"
    (path / "metadata.yaml").write_text(metadata)
    return path


def truncate_bag(path, kept_fraction, padding_bytes=0):
    """Simulates a power loss: truncates the file, appends zeros and deletes the metadata.

    Returns the bag's new path, which contains characters that a URI must escape.
    """
    if path.is_dir():
        (path / "metadata.yaml").unlink()
    (file,) = path.iterdir() if path.is_dir() else [path]
    data = file.read_bytes()
    file.write_bytes(data[: int(len(data) * kept_fraction)] + bytes(padding_bytes))
    return shutil.move(path, path.with_name(f"cut #1? {path.name}"))


BAG_WRITERS = {
    "mcap": write_ros2_bag,
    "mcap, zstd chunks": lambda *args: write_ros2_bag(*args, "MCAP", "STORAGE"),
    "mcap, lz4 chunks": write_mcap_file,
    "mcap, no chunks": lambda *args: write_mcap_file(*args, use_chunking=False),
    "mcap, zstd file": lambda *args: write_ros2_bag(*args, "MCAP", "FILE"),
    "sqlite": lambda *args: write_ros2_bag(*args, "SQLITE3"),
    "sqlite, zstd messages": lambda *args: write_ros2_bag(*args, "SQLITE3", "MESSAGE"),
    "sqlite, zstd file": lambda *args: write_ros2_bag(*args, "SQLITE3", "FILE"),
    "ros1": write_ros1_bag,
    "ros1, lz4": lambda *args: write_ros1_bag(*args, "LZ4"),
    "ros1, bz2": lambda *args: write_ros1_bag(*args, "BZ2"),
}


def _get_selection_log_time(index, arrival_index):
    if arrival_index is None:
        return get_frame_stamp(index)
    return get_frame_stamp(arrival_index) + 2 * RECEIVE_DELAY_NANOSECONDS


def _write_entries(writer, entries, typestore, serialise_message):
    """A message that is a bytes object is written unmodified."""
    connections = {}
    with writer:
        for topic, log_time, message in entries:
            if isinstance(message, bytes):
                writer.write(connections[topic], log_time, message)
                continue
            message_type = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=typestore)
            writer.write(connections[topic], log_time, serialise_message(message, message_type))


def _create_noetic_typestore():
    typestore = get_typestore(Stores.ROS1_NOETIC)
    for name, definition in {
        "BoundingBox2D": "geometry_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
        "ObjectHypothesisWithPose": "int64 id\nfloat64 score\n"
        "geometry_msgs/PoseWithCovariance pose",
        "Detection2D": "Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\n"
        "sensor_msgs/Image source_img",
    }.items():
        typestore.register(get_types_from_msg(definition, f"vision_msgs/msg/{name}"))
    for message_type, definition in {
        FFMPEG_PACKET_TYPE: "Header header\nuint8[] data\nint32 img_width\nint32 img_height\n"
        "string encoding",
        COMPRESSED_VIDEO_TYPE: "time timestamp\nstring frame_id\nuint8[] data\nstring format",
    }.items():
        typestore.register(get_types_from_msg(definition, message_type))
    return typestore


def _convert_to_ros1(typestore, message):
    types, message_type = typestore.types, message.__msgtype__
    if message_type == COMPRESSED_VIDEO_TYPE:
        return message
    header = types["std_msgs/msg/Header"](0, message.header.stamp, message.header.frame_id)
    if message_type == FFMPEG_PACKET_TYPE:
        return types[message_type](header, message.data, 0, 0, message.encoding)
    if not hasattr(message, "bbox"):
        fields = {name: value for name, value in vars(message).items() if name != "__msgtype__"}
        return types[message_type](**fields | {"header": header})
    box, result = message.bbox, message.results[0]
    centre = types["geometry_msgs/msg/Pose2D"](box.center.position.x, box.center.position.y, 0)
    hypothesis_class = types["vision_msgs/msg/ObjectHypothesisWithPose"]
    return types[message_type](
        header,
        [hypothesis_class(3, result.hypothesis.score, result.pose)],
        types["vision_msgs/msg/BoundingBox2D"](centre, box.size_x, box.size_y),
        types[IMAGE_TYPE](header, 0, 0, "", 0, 0, np.zeros(0, np.uint8)),
    )
