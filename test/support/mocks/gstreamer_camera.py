"""A mock network camera. It runs on the system Python, which has the GStreamer bindings.

    gstreamer_camera.py FRAMES_PATH WIDTH HEIGHT PIPELINE [RTSP_PORT [USER:PASSWORD]]

FRAMES_PATH contains raw gray frames, which loop forwards and backwards. The top rows of each frame
encode its capture time. After the process is suspended and resumed, the overdue frames are sent in
a burst, as from a camera's queue.
"""

import base64
import sys
import threading
import time
from pathlib import Path

FRAME_RATE = 30
TIMESTAMP_BITS = 20
CELL_PIXELS = 16


def embed_timestamp(frame, width, time_seconds):
    """Draws the time in milliseconds as a row of black and white cells, one for each bit."""
    milliseconds = round(time_seconds * 1000)
    bits = (milliseconds >> bit & 1 for bit in range(TIMESTAMP_BITS))
    row = b"".join(bytes([255 * bit]) * CELL_PIXELS for bit in bits).ljust(width, b"\0")
    return row * CELL_PIXELS + frame[width * CELL_PIXELS :]


def compute_image_age(image, wall_time_seconds):
    """Returns the seconds from the timestamp embedded in `image` to `wall_time_seconds`."""
    cells = image[CELL_PIXELS // 2, CELL_PIXELS // 2 :: CELL_PIXELS, 1][:TIMESTAMP_BITS]
    milliseconds = sum(int(cell > 128) << bit for bit, cell in enumerate(cells))
    return (round(wall_time_seconds * 1000) - milliseconds) % 2**TIMESTAMP_BITS / 1000


def main(frames_path, width, height, pipeline_text, port=None, credentials=None):
    import gi

    gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
    from gi.repository import GLib, Gst, GstRtspServer

    Gst.init(None)
    width, frame_bytes = int(width), int(width) * int(height)
    data = Path(frames_path).read_bytes()
    frames = [data[offset : offset + frame_bytes] for offset in range(0, len(data), frame_bytes)]
    frames += reversed(frames)
    pipeline_text = (
        "appsrc name=sensor is-live=true format=time max-bytes=0 caps=video/x-raw,format=I420,"
        f"width={width},height={height},framerate={FRAME_RATE}/1 ! {pipeline_text}"
    )

    def push_frames(sensor):
        first_index = index = int(time.time() * FRAME_RATE) + 1
        while True:
            time.sleep(max(0, index / FRAME_RATE - time.time()))
            luma = embed_timestamp(frames[index % len(frames)], width, index / FRAME_RATE)
            buffer = Gst.Buffer.new_wrapped(luma + b"\x80" * (frame_bytes // 2))
            buffer.pts = (index - first_index) * Gst.SECOND // FRAME_RATE
            is_accepted = sensor.emit("push-buffer", buffer) == Gst.FlowReturn.OK
            if not is_accepted and index > first_index + FRAME_RATE:
                return
            index += 1

    def start_sensor(pipeline):
        sensor = pipeline.get_by_name("sensor")
        threading.Thread(target=push_frames, args=[sensor], daemon=True).start()

    if port is None:
        pipeline = Gst.parse_launch(pipeline_text)
        pipeline.set_state(Gst.State.PLAYING)
        start_sensor(pipeline)
    else:
        server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
        factory = GstRtspServer.RTSPMediaFactory()
        factory.set_launch(f"( {pipeline_text} name=pay0 )")
        factory.connect("media-configure", lambda _, media: start_sensor(media.get_element()))
        if credentials:
            token = GstRtspServer.RTSPToken()
            token.set_string("media.factory.role", "viewer")
            auth = GstRtspServer.RTSPAuth()
            auth.add_basic(base64.b64encode(credentials.encode()).decode(), token)
            server.set_auth(auth)
            permissions = "viewer,media.factory.access=true,media.factory.construct=true"
            factory.add_role_from_structure(Gst.Structure.new_from_string(permissions))
        server.get_mount_points().add_factory("/main", factory)
        server.attach()
    print("ready", flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    main(*sys.argv[1:])
