"""Fits this node's transforms into the TF tree that other nodes publish."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from drci_ros.core.rotations import normalise_quaternion
from drci_ros.ros.topics import BODY_FRAME_ID, LOCAL_FRAME_ID, MAP_FRAME_ID
from drci_ros.ros.transforms import Pose, Transform

# tf2's default cache time. A listener has then dropped the transforms of the previous owner.
OWNERSHIP_TIMEOUT_SECONDS = 10.0
# REP 105's frames that are fixed to the world, which must not become children of the vehicle.
WORLD_FRAME_NAMES = {"earth", "world", MAP_FRAME_ID, "odom", LOCAL_FRAME_ID}


class ExternalTransform(NamedTuple):
    """`expiry_time` is infinite for a static transform."""

    transform: Transform
    expiry_time: float


class FrameTree:
    """Gives no frame a second parent, and closes no cycle. Times are in monotonic seconds.

    Args:
        claim_delay_seconds: How long a frame must be without an owner before this node publishes
            it. It must differ between nodes that compete for the same frames.
    """

    def __init__(self, claim_delay_seconds: float = 0.0) -> None:
        self.claim_delay_seconds = claim_delay_seconds
        self._external: dict[str, ExternalTransform] = {}
        # By child frame: the first and the last time at which this node could publish it.
        self._claim_times: dict[str, tuple[float, float]] = {}

    def add_external_transform(self, transform: Transform, is_static: bool, now: float) -> bool:
        """Records another node's transform. Returns whether this node had claimed its child."""
        position, rotation = transform.pose
        # tf2 ignores these too.
        if not (math.isfinite(sum(position)) and normalise_quaternion(*rotation)):
            return False
        expiry_time = math.inf if is_static else now + OWNERSHIP_TIMEOUT_SECONDS
        # Another drci_locator's last message may arrive after the static transform that ended it.
        previous = self._external.get(transform.child)
        if not previous or expiry_time >= previous.expiry_time:
            self._external[transform.child] = ExternalTransform(transform, expiry_time)
        return self._claim_times.pop(transform.child, None) is not None

    def is_external(self, frame_id: str) -> bool:
        return frame_id in self._external

    def select_transforms(self, transforms: Iterable[Transform], now: float) -> list[Transform]:
        """Returns what to publish so that the frames of `transforms` are connected."""
        self._external = {
            child: entry for child, entry in self._external.items() if entry.expiry_time > now
        }
        selected: dict[str, Transform] = {}
        for transform in transforms:
            stamp, parent, child, pose = transform
            is_connected = self._connect_child(transform, selected)
            if child == BODY_FRAME_ID and is_connected:
                self._connect_child(Transform(stamp, MAP_FRAME_ID, parent, Pose()), selected)
            elif child == BODY_FRAME_ID:
                # The other node's map has an unknown origin, but the vehicle is in both trees.
                self._connect_child(Transform(stamp, child, parent, pose.invert()), selected)
        return [item for child, item in selected.items() if self._claim_frame(child, now)]

    def _connect_child(self, transform: Transform, selected: dict[str, Transform]) -> bool:
        """Adds `transform` to `selected`, by its child. Returns False if that would conflict.

        If the child is in another node's rigid tree, it connects the root of that tree instead.
        """
        stamp, parent, child, pose = transform
        *owned_frames, root = self._list_ancestors(child, selected)
        # The vehicle's own transforms may not be in this batch.
        anchors = [parent] if child in (BODY_FRAME_ID, LOCAL_FRAME_ID) else [parent, BODY_FRAME_ID]
        if root in self._external or any(
            root == self._list_ancestors(anchor, selected)[-1] for anchor in anchors
        ):
            return False
        if owned_frames and {child, root.rpartition("/")[2]} & WORLD_FRAME_NAMES:
            return False
        for frame_id in owned_frames:
            entry = self._external.get(frame_id)
            if not entry or entry.expiry_time < math.inf:
                return False
            pose = pose.compose(entry.transform.pose.invert())
        selected[root] = Transform(stamp, parent, root, pose)
        return True

    def _list_ancestors(self, frame_id: str, selected: dict[str, Transform]) -> list[str]:
        """Returns `frame_id` and its ancestors. In a cycle, the last one is a repeat."""
        frame_ids = [frame_id]
        while frame_id not in frame_ids[:-1]:
            entry = self._external.get(frame_id)
            if not (transform := entry.transform if entry else selected.get(frame_id)):
                break
            frame_ids.append(frame_id := transform.parent)
        return frame_ids

    def _claim_frame(self, frame_id: str, now: float) -> bool:
        first_time, last_time = self._claim_times.get(frame_id, (now, now))
        # A competitor's record of this node's ownership may expire at any time after this.
        if now - last_time > OWNERSHIP_TIMEOUT_SECONDS / 2:
            first_time = now
        self._claim_times[frame_id] = first_time, now
        return now - first_time >= self.claim_delay_seconds
