"""Live video input: RTSP, UDP and RTP streams, V4L2 devices and GStreamer pipelines."""
