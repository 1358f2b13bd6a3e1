"""Derives latency and tracking accuracy from the sent frames and the received MAVLink messages."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import numpy as np

from drci_ros.bench.chain.autopilot import ReceivedMessage
from drci_ros.bench.chain.rtp_sender import SentFrame
from drci_ros.bench.chain.video import STEP_INTERVAL_FRAMES
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import convert_quaternion_to_euler
from drci_ros.evaluation.metrics import compute_ious

# A command responds to a step if it differs from the last one before the step by this fraction of
# the median settled response. It is above a tracker's jitter, and below a filter's first output.
RESPONSE_THRESHOLD_FRACTION = 0.35
MIN_ON_TARGET_IOU = 0.3
MAX_BOX_AGE_SECONDS = 0.5


def compute_yaw_rates(commands: Sequence[ReceivedMessage]) -> list[tuple[float, float]]:
    """Returns the time and the rightward rate of each GIMBAL_MANAGER_SET_ATTITUDE but the first.

    The rate of an angle setpoint is its change from the previous one.
    """
    rates = []
    for (previous_time, previous), (time, command) in pairwise(commands):
        if math.isnan(command.q[0]):
            rates.append((time, command.angular_velocity_z))
        else:
            previous_yaw, yaw = (
                convert_quaternion_to_euler(item.q)[0] for item in (previous, command)
            )
            rates.append((time, (yaw - previous_yaw) / (time - previous_time)))
    return rates


def compute_step_latencies(
    frames: Sequence[SentFrame], yaw_rates: Sequence[tuple[float, float]]
) -> list[float | None]:
    """Returns the seconds from each step to its first response, or None if it had no response.

    Args:
        yaw_rates: The time and the rightward rate of each gimbal command.
    """
    times = [received_at for received_at, _ in yaw_rates]
    steps = [sent for sent in frames if sent.frame.step_direction]
    # For each step, the delay and the rate change of each command until the next step.
    responses = []
    for step, next_step in pairwise(steps):
        start, end = bisect_right(times, step.sent_at), bisect_right(times, next_step.sent_at)
        direction = step.frame.step_direction
        responses.append(
            [
                (received_at - step.sent_at, direction * (rate - yaw_rates[start - 1][1]))
                for received_at, rate in yaw_rates[start:end]
                if start
            ]
        )
    settled_change = median([changes[-1][1] for changes in responses if changes] or [0])
    if settled_change <= 0:
        return [None] * len(responses)
    threshold = RESPONSE_THRESHOLD_FRACTION * settled_change
    return [
        next((delay for delay, change in changes if change > threshold), None)
        for changes in responses
    ]


def compute_on_target_fraction(
    frames: Sequence[SentFrame], boxes: Sequence[tuple[float, Box | None]]
) -> float:
    """Returns the fraction of `frames` at which the last reported box was on the target.

    Args:
        boxes: The time and the box of each tracking status. None means that the target is lost.
    """
    times = [received_at for received_at, _ in boxes]
    ground_truth = np.array([sent.frame.box for sent in frames])
    on_target_count = 0
    for index, sent in enumerate(frames):
        box_count = bisect_right(times, sent.sent_at)
        received_at, box = boxes[box_count - 1] if box_count else (0, None)
        if box and sent.sent_at - received_at < MAX_BOX_AGE_SECONDS:
            # A status does not identify its frame, which may precede the last step.
            recent_boxes = ground_truth[max(index - 2 * STEP_INTERVAL_FRAMES, 0) : index + 1]
            best_iou = compute_ious(np.array([box]), recent_boxes).max()
            on_target_count += bool(best_iou > MIN_ON_TARGET_IOU)
    return on_target_count / len(frames)
