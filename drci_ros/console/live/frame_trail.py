"""Keeps a held frame, and a sample of the later frames that leave the tracker's history."""

from drci_ros.pipeline.frame_history import StampedFrame

MAX_FRAME_COUNT = 48
MAX_BYTES = 16 * 10**6


class FrameTrail:
    """The tracker catches up through `frames`, so it need not search for a target that has moved.

    Attributes:
        frames: The held frame, and then evenly spaced frames.
    """

    def __init__(self, held_frame: StampedFrame) -> None:
        self.frames = [held_frame]
        self._min_gap_nanoseconds = 1

    def add_frame(self, stamped_frame: StampedFrame) -> None:
        frames = self.frames
        if stamped_frame.stamp - frames[-1].stamp < self._min_gap_nanoseconds:
            return
        frames.append(stamped_frame)
        total_bytes = sum(entry.frame.nbytes for entry in frames[1:])
        if len(frames) > MAX_FRAME_COUNT or total_bytes > MAX_BYTES:
            mean_gap_nanoseconds = (frames[-1].stamp - frames[0].stamp) / (len(frames) - 1)
            # Below twice the mean gap, so that jitter does not skip a further frame.
            self._min_gap_nanoseconds = round(1.8 * mean_gap_nanoseconds)
            del frames[1::2]
