"""Evaluates proposals from the whole frame, at a fixed cost per frame.

While the target is lost, `Redetector` searches them for it. While it is tracked, no proposal can be
the target, so `DistractorMiner` records them as negative examples for later redetection.
"""

from typing import NamedTuple

from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.local_search import LocalSearch
from drci_ros.tracking.proposals import ProposalGenerator
from drci_ros.tracking.verification import Verifier

# Redetection: scanning.
MAX_UNSCANNED_FRAME_COUNT = 2
# A small target needs many tiles. Above this count, scans are one frame closer together.
FREQUENT_SCAN_TILE_COUNT = 4

# Redetection: proposals.
REDETECTION_COOLDOWN_PROPOSAL_COUNT = 25
REDETECTION_PROXIMITY_WEIGHT = 1.0
RECENT_LOSS_PROXIMITY_WEIGHT = 5.0
# The target's size may have changed, so repeated proposals of one position cycle through these.
PROPOSAL_SCALES = (1.0, 1.5, 0.65)
# A detector can propose boxes faster than they are verified. The oldest ones are then discarded.
MAX_PENDING_CANDIDATE_COUNT = 3

# Redetection: verification.
MIN_VERIFICATION_SCORE = 0.15
MIN_DEFERRED_VERIFICATION_SCORE = 0.25  # To stay queued if this frame has no time to verify it.
# A candidate this close to the threshold is retried at its own position and size. The retries
# continue while each one gains enough, or is within the frame-to-frame noise of the threshold.
MAX_RETRY_DEFICIT_LOG_ODDS = 3.5
VERIFICATION_NOISE_LOG_ODDS = 1.0
MIN_RETRY_GAIN_LOG_ODDS = 0.1
MAX_VERIFICATION_COUNT = 8
# The number of verifications whose mean confirms a candidate, before and after the last known
# position becomes stale.
CONFIRMATION_COUNT = 2
STALE_CONFIRMATION_COUNT = 3

# Distractor mining.
MIN_MINING_SCORE = 0.05
HARD_NEGATIVE_LOG_ODDS = -3.0  # Above this, an object could later be mistaken for the target.
MIN_MINING_INTERVAL_FRAMES = 2
HARD_NEGATIVE_INTERVAL_FACTOR = 0.6
BACKOFF_INTERVAL_FACTOR = 1.3
MINING_ATTEMPTS_PER_SCAN = 3
# The target's neighbours are the most likely to be confused with it, so they have priority.
MINING_COOLDOWN_PROPOSAL_COUNT = 15
MINING_PROXIMITY_WEIGHT = 3.0


class RedetectionCandidate(NamedTuple):
    """A box that may be the target, and the log odds of each verification of it, oldest first."""

    box: Box
    log_odds_history: tuple[float, ...] = ()


class Redetector:
    """Searches the whole frame for a lost target.

    The budget per frame is two search crops, plus one template encoding or one tile scan.
    """

    def __init__(
        self,
        local_search: LocalSearch,
        verifier: Verifier,
        proposal_generator: ProposalGenerator,
        min_log_odds: float,
    ) -> None:
        self._local_search = local_search
        self._verifier = verifier
        self._proposal_generator = proposal_generator
        self._min_log_odds = min_log_odds
        self.reset()

    @property
    def has_pending_candidates(self) -> bool:
        return bool(self._pending_candidates)

    def reset(self) -> None:
        self._pending_candidates: list[RedetectionCandidate] = []
        self._unscanned_frame_count = MAX_UNSCANNED_FRAME_COUNT

    def add_proposal(self, box: Box) -> None:
        """Queues a box from a detector. It must pass the same verification as any other."""
        if not any(candidate.log_odds_history for candidate in self._pending_candidates):
            self._pending_candidates.insert(0, RedetectionCandidate(box))
            del self._pending_candidates[MAX_PENDING_CANDIDATE_COUNT:]

    def detect_target(
        self, frame: Frame, excluded_box: Box, crop_budget: int, *, can_verify: bool
    ) -> RedetectionCandidate | None:
        """Returns a candidate once its verifications in several frames confirm it as the target.

        Args:
            excluded_box: The region that the local search covers.
            crop_budget: The number of search crops that remain for this frame.
            can_verify: Whether this frame's template encoding is still unused.
        """
        self._unscanned_frame_count += 1
        has_many_tiles = self._proposal_generator.tile_count > FREQUENT_SCAN_TILE_COUNT
        if self._unscanned_frame_count > MAX_UNSCANNED_FRAME_COUNT - has_many_tiles:
            self._scan_next_tile(frame)
            crop_budget -= 1
        candidates = self._pending_candidates[:crop_budget]
        self._pending_candidates = self._pending_candidates[crop_budget:]
        while len(candidates) < crop_budget and (proposed := self._propose_candidate(excluded_box)):
            candidates.append(proposed)
        for proposed_box, history in candidates:
            box, score = self._local_search.evaluate_proposal(frame, proposed_box)
            if can_verify and score >= MIN_VERIFICATION_SCORE:
                can_verify = False
                descriptor = self._local_search.extract_appearance(frame, box).descriptor
                log_odds = self._verifier.compute_reacquisition_log_odds(
                    frame, box, score, descriptor
                )
                candidate = RedetectionCandidate(box, (*history, log_odds))
                if self._is_confirmed(candidate):
                    return candidate
                if self._should_retry(candidate):
                    self._pending_candidates.append(candidate)
            elif score >= MIN_DEFERRED_VERIFICATION_SCORE:
                self._pending_candidates.append(RedetectionCandidate(box, history))
        if can_verify and self._unscanned_frame_count:
            self._scan_next_tile(frame)
        return None

    def _scan_next_tile(self, frame: Frame) -> None:
        self._proposal_generator.scan_next_tile(frame, self._verifier.last_position.box)
        self._unscanned_frame_count = 0

    def _is_confirmed(self, candidate: RedetectionCandidate) -> bool:
        """Whether the latest log odds, and the mean of the last few, exceed the threshold."""
        is_stale = self._verifier.last_position.is_stale
        count = STALE_CONFIRMATION_COUNT if is_stale else CONFIRMATION_COUNT
        recent = candidate.log_odds_history[-count:]
        return len(recent) == count and min(recent[-1], sum(recent) / count) > self._min_log_odds

    def _should_retry(self, candidate: RedetectionCandidate) -> bool:
        *earlier, latest = candidate.log_odds_history
        if earlier:
            threshold = min(
                earlier[-1] + MIN_RETRY_GAIN_LOG_ODDS,
                self._min_log_odds - VERIFICATION_NOISE_LOG_ODDS,
            )
        else:
            threshold = self._min_log_odds - MAX_RETRY_DEFICIT_LOG_ODDS
        return latest > threshold and len(candidate.log_odds_history) < MAX_VERIFICATION_COUNT

    def _propose_candidate(self, excluded_box: Box) -> RedetectionCandidate | None:
        last_position = self._verifier.last_position
        proposal = self._proposal_generator.select_proposal(
            excluded_box,
            REDETECTION_COOLDOWN_PROPOSAL_COUNT,
            RECENT_LOSS_PROXIMITY_WEIGHT
            if last_position.is_recent
            else REDETECTION_PROXIMITY_WEIGHT,
        )
        if proposal is None:
            return None
        scale = PROPOSAL_SCALES[proposal.repeat_count % len(PROPOSAL_SCALES)]
        w, h = scale * last_position.box.w, scale * last_position.box.h
        return RedetectionCandidate(Box.from_centre(*proposal.centre, w, h))


class DistractorMiner:
    """Hard negative mining. Its interval shrinks after each hard negative, and grows otherwise."""

    def __init__(
        self,
        local_search: LocalSearch,
        verifier: Verifier,
        proposal_generator: ProposalGenerator,
        max_interval_frames: int,
    ) -> None:
        self._local_search = local_search
        self._verifier = verifier
        self._proposal_generator = proposal_generator
        self._max_interval_frames = max_interval_frames
        self._interval_frames = 1.0
        self._frames_until_attempt = 1.0
        self._attempt_count = 0

    def advance_frame(self, frame: Frame, target_box: Box, *, has_budget: bool) -> None:
        """Evaluates one proposal if the interval has elapsed and this frame `has_budget`."""
        self._frames_until_attempt -= 1
        if self._frames_until_attempt <= 0 and has_budget:
            is_hard_negative = self._mine_distractor(frame, target_box)
            factor = HARD_NEGATIVE_INTERVAL_FACTOR if is_hard_negative else BACKOFF_INTERVAL_FACTOR
            interval_frames = max(factor * self._interval_frames, MIN_MINING_INTERVAL_FRAMES)
            self._interval_frames = min(interval_frames, self._max_interval_frames)
            self._frames_until_attempt = self._interval_frames

    def _mine_distractor(self, frame: Frame, target_box: Box) -> bool:
        """Evaluates and records one proposal. Returns whether it was a new hard negative."""
        if self._attempt_count % MINING_ATTEMPTS_PER_SCAN == 0:
            self._proposal_generator.scan_next_tile(frame, target_box)
        self._attempt_count += 1
        proposal = self._proposal_generator.select_proposal(
            target_box, MINING_COOLDOWN_PROPOSAL_COUNT, MINING_PROXIMITY_WEIGHT
        )
        if proposal is None:
            return False
        proposed_box = Box.from_centre(*proposal.centre, target_box.w, target_box.h)
        box, score = self._local_search.evaluate_proposal(frame, proposed_box, target_box)
        if score < MIN_MINING_SCORE:
            return False
        descriptor = self._local_search.extract_appearance(frame, box).descriptor
        log_odds = self._verifier.compute_detection_log_odds(score, descriptor)
        appearance_model = self._verifier.appearance_model
        is_known = appearance_model.is_known_distractor(descriptor)
        appearance_model.add_distractor_view(descriptor)
        return log_odds > HARD_NEGATIVE_LOG_ODDS and not is_known
