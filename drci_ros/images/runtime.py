"""Tunes OpenCV for a process that handles a stream of images."""

import cv2


def configure_image_processing() -> None:
    # On images this small, OpenCV's thread pool costs more CPU time than it saves.
    cv2.setNumThreads(1)
