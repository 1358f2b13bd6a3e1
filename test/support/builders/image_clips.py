"""Converts a labelled video to PNG files, whose pixels a bag stores exactly."""

from itertools import islice

from support.builders.files import write_images

from drci_ros.images.video import open_frame_source


def write_image_clip(video_clip_directory, output_directory, frame_count=25):
    """Returns `output_directory`, with the first `frame_count` frames and their labels."""
    frames = islice(open_frame_source(video_clip_directory / "video.mp4"), frame_count)
    write_images(output_directory, [frame.to_bgr() for frame in frames])
    rows = (video_clip_directory / "groundtruth.txt").read_text().splitlines(keepends=True)
    (output_directory / "groundtruth.txt").write_text("".join(rows[:frame_count]))
    return output_directory
