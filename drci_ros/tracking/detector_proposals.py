"""Screens a detector's boxes for a lost target, so that wrong ones never reach the redetector."""

import math
from collections.abc import Sequence

from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.local_search import LocalSearch
from drci_ros.tracking.verification import Verifier

# Limits on the change of the box since the loss.
MAX_SIDE_RATIO = 3.0
MAX_ASPECT_CHANGE_RATIO = 2.5
# The nearest box is always screened. The others take turns.
MAX_SCREENED_BOX_COUNT = 4
MIN_SCORE = 0.3
# A detector reports every object of the target's class, so this is stricter than redetection.
MIN_LOG_ODDS = 0.0


class ProposalScreener:
    def __init__(self) -> None:
        self._rotation_index = 0

    def select_proposal(
        self,
        local_search: LocalSearch,
        verifier: Verifier,
        frames: Sequence[Frame],
        boxes: Sequence[Box],
    ) -> Box | None:
        """Returns the box that is most like the target, moved to the last of `frames`, or None.

        `boxes` are in the first of `frames`, at the resolution of the last. No model is changed.
        """
        frame, size = frames[0], frames[-1].size
        best_box, best_log_odds = None, MIN_LOG_ODDS
        for proposed_box in self._select_boxes(boxes, verifier.last_position.box):
            scaled_box = proposed_box.scale_to_resolution(size, frame.size)
            box, score = local_search.evaluate_proposal(frame, scaled_box)
            if score >= MIN_SCORE:
                descriptor = local_search.extract_appearance(frame, box).descriptor
                log_odds = verifier.compute_detection_log_odds(score, descriptor)
                is_ambiguous = verifier.appearance_model.is_ambiguous(descriptor)
                if log_odds > best_log_odds and not is_ambiguous:
                    best_box, best_log_odds = box, log_odds
        if best_box is None:
            return None
        for next_frame in frames[1:]:
            scaled_box = best_box.scale_to_resolution(frame.size, next_frame.size)
            best_box, _ = local_search.evaluate_proposal(frame := next_frame, scaled_box)
        return best_box

    def _select_boxes(self, boxes: Sequence[Box], last_box: Box) -> list[Box]:
        plausible_boxes = [box for box in boxes if _has_similar_size(box, last_box)]
        plausible_boxes.sort(key=lambda box: math.dist(box.centre, last_box.centre))
        others, count = plausible_boxes[1:], MAX_SCREENED_BOX_COUNT - 1
        start_index = self._rotation_index % max(len(others), 1)
        self._rotation_index = start_index + count
        return plausible_boxes[:1] + (others[start_index:] + others[:start_index])[:count]


def _has_similar_size(box: Box, reference: Box) -> bool:
    log_w, log_h = math.log(box.w / reference.w), math.log(box.h / reference.h)
    is_aspect_similar = abs(log_w - log_h) < math.log(MAX_ASPECT_CHANGE_RATIO)
    return is_aspect_similar and abs(log_w + log_h) / 2 < math.log(MAX_SIDE_RATIO)
