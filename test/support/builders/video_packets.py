"""Real H.264 and H.265 packets from x264 and x265, and the four message forms that carry them."""

from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np

from drci_ros.images.packets import VideoPacket

FRAME_INTERVAL_NANOSECONDS = 33_333_333
FIRST_STAMP = 1_700_000_000 * 10**9
MESSAGE_FORMS = ("Image", "CompressedImage", "FFMPEGPacket", "CompressedVideo")


def build_panning_images(frame_count, size=(160, 96)):
    """BGR images of a texture that moves by two pixels a frame, so that a lost frame smears."""
    width, height = size
    noise = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    texture = cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    return [np.roll(texture, 2 * index, axis=1) for index in range(frame_count)]


def encode_packets(
    images,
    codec="h264",
    *,
    keyframe_interval=10,
    b_frame_count=0,
    stamps=None,
    encoder_parameters="",
):
    """Returns one VideoPacket for each BGR image, in decode order, with that image's stamp.

    Each keyframe has the parameter sets. `encoder_parameters` is like `intra-refresh=1:slices=2`.
    """
    images = list(images)
    if stamps is None:
        stamps = [FIRST_STAMP + index * FRAME_INTERVAL_NANOSECONDS for index in range(len(images))]
    library = {"h264": "x264", "h265": "x265"}[codec]
    parameters = [
        f"keyint={keyframe_interval}:min-keyint={keyframe_interval}:scenecut=0:open-gop=0",
        f"bframes={b_frame_count}:b-adapt=0:repeat-headers=1:crf=20",
        "threads=1" if codec == "h264" else "log-level=none:pools=none:frame-threads=1:info=0",
        encoder_parameters,
    ]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, 30), Fraction(30)
    encoder.options = {
        "preset": "veryfast",
        f"{library}-params": ":".join(filter(None, parameters)),
    }
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="bgr24")
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return [VideoPacket(codec, bytes(packet), stamps[packet.pts]) for packet in packets]


def build_packet_message(packet, form="CompressedImage", codec_name=None, frame_id="camera"):
    """Returns an object with the fields of the message type `form`, one of MESSAGE_FORMS."""
    stamp = SimpleNamespace(sec=packet.stamp // 10**9, nanosec=packet.stamp % 10**9)
    header = SimpleNamespace(stamp=stamp, frame_id=frame_id)
    name = packet.codec if codec_name is None else codec_name
    image_fields = {"header": header, "width": 0, "height": 0, "encoding": name}
    fields = {
        "Image": {**image_fields, "is_bigendian": 0, "step": 0},
        "CompressedImage": {"header": header, "format": name},
        "FFMPEGPacket": {**image_fields, "is_bigendian": False, "pts": 0, "flags": 0},
        "CompressedVideo": {"timestamp": stamp, "frame_id": frame_id, "format": name},
    }[form]
    return SimpleNamespace(**fields, data=np.frombuffer(packet.data, np.uint8))
