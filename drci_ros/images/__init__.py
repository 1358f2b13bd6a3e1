"""Images from camera buffers and files, as lazily converted frames, and the camera model."""
