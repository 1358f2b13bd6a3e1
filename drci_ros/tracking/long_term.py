"""The long-term tracker: tracks the target, declares it lost, and reacquires it.

It has two states. `_track_target` runs while tracking, and calls `_mark_lost` when verification
fails. `_reacquire_target` runs while the target is lost, and calls `_acquire_target` on success.
"""

from collections.abc import Sequence

from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.inference.backends import Backend
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.appearance import Appearance, replace_shape_descriptor
from drci_ros.tracking.camera_motion import CameraMotionEstimator, CameraShift
from drci_ros.tracking.detector_proposals import ProposalScreener
from drci_ros.tracking.local_search import LocalSearch
from drci_ros.tracking.motion_model import MAX_FRAME_GAP_SECONDS, MotionModel
from drci_ros.tracking.overlay_detector import OverlayDetector
from drci_ros.tracking.polarity import InvertedFrame
from drci_ros.tracking.proposals import ProposalGenerator
from drci_ros.tracking.redetection import STALE_CONFIRMATION_COUNT, DistractorMiner, Redetector
from drci_ros.tracking.result import TrackEstimate
from drci_ros.tracking.static_overlay import RegionSnapshot
from drci_ros.tracking.template_matcher import TemplateMatcher
from drci_ros.tracking.verification import Verifier
from drci_ros.tracking.zoom import Zoom

# Model update. One template update in this many also updates the proposal generator, and stores a
# mirrored view in case the target turns around.
TEMPLATE_UPDATES_PER_FULL_UPDATE = 3

# Reacquisition. With lower log odds at the predicted position, the local search is skipped for
# some frames, and the redetector gets its crop.
MIN_LOCAL_SEARCH_LOG_ODDS = -3.0
LOCAL_SEARCH_SKIP_FRAME_COUNT = 2


class LongTermTracker:
    def __init__(
        self,
        backend: Backend,
        geometry: CropGeometry,
        settings: LongTermSettings,
        frame: Frame,
        box: Box,
    ) -> None:
        self._backend, self._geometry, self._settings = backend, geometry, settings
        self._motion_model = MotionModel(box, frame.size, settings)
        self._camera_motion = CameraMotionEstimator(frame)
        self._is_inverted = False
        self._proposal_screener = ProposalScreener()
        self._overlay_detector = OverlayDetector(frame, box)
        self._initial_region, self._initial_box = RegionSnapshot(frame, box), box
        self._build_target_models(frame, box)
        self._template_matcher: TemplateMatcher | None = None
        self._estimate = TrackEstimate(box, 0.0, is_tracking=True)
        self._frames_since_local_search = 0
        self._searches_since_template_update = 0
        self._template_update_count = 0
        self._remaining_skip_count = 0
        self._local_match_count = 0

    def update(self, frame: Frame, elapsed_seconds: float) -> TrackEstimate:
        shift = self._camera_motion.estimate_motion(frame)
        self._predict_motion(frame, shift, elapsed_seconds)
        frame = self._correct_frame(frame, shift)
        self._frames_since_local_search += 1
        if not self._estimate.is_tracking:
            self._estimate = self._reacquire_target(frame)
        elif estimate := self._track_by_template_matching(frame, elapsed_seconds):
            self._estimate = estimate
        else:
            self._estimate = self._track_target(frame)
        return self._estimate

    def propose_boxes(self, frames: Sequence[Frame], boxes: Sequence[Box]) -> None:
        """While the target is lost, queues the best of a detector's `boxes` for verification."""
        if not self._estimate.is_tracking:
            frames = [InvertedFrame(frame) if self._is_inverted else frame for frame in frames]
            stages = self._local_search, self._verifier
            if box := self._proposal_screener.select_proposal(*stages, frames, boxes):
                self._redetector.add_proposal(box)

    def apply_zoom(self, zoom: Zoom) -> None:
        """Moves every stored position to the field of view of the next frame."""
        size, last_position = self._motion_model.image_size, self._verifier.last_position
        self._motion_model.apply_zoom(zoom)
        last_position.box = zoom.transform_box(last_position.box, size)
        last_position.image_box = zoom.transform_box(last_position.image_box, size)
        self._local_search.distractors.apply_zoom(zoom.factor, zoom.get_origin(size))
        self._camera_motion.apply_zoom(zoom)

    def _build_target_models(self, frame: Frame, box: Box) -> None:
        """Creates every stage that depends on the target's appearance, from its initial view."""
        settings = self._settings
        self._local_search = LocalSearch(self._backend, self._geometry, settings, frame, box)
        appearance = self._local_search.initial_appearance
        self._verifier = Verifier(frame, box, appearance.descriptor, settings)
        self._proposal_generator = ProposalGenerator(appearance.patch)
        shared_stages = self._local_search, self._verifier, self._proposal_generator
        self._distractor_miner = DistractorMiner(*shared_stages, settings.survey_frames)
        self._redetector = Redetector(*shared_stages, settings.return_evidence)

    def _correct_frame(self, frame: Frame, shift: CameraShift) -> Frame:
        """Returns `frame` without a static overlay, and with the initial frame's polarity."""
        detector = self._overlay_detector
        if detector.update_overlay(frame, self._motion_model.box):
            previous_verifier = self._verifier
            initial_frame = detector.remove_overlay(self._initial_region)
            self._build_target_models(initial_frame, self._initial_box)
            self._verifier.copy_scene_state(previous_verifier)
            self._template_matcher = None
        frame = detector.remove_overlay(frame)
        self._is_inverted ^= shift.is_polarity_changed
        return InvertedFrame(frame) if self._is_inverted else frame

    def _predict_motion(self, frame: Frame, shift: CameraShift, elapsed_seconds: float) -> None:
        """Moves every stored position to `frame`, and discards state after a discontinuity."""
        motion_model, last_position = self._motion_model, self._verifier.last_position
        translation = shift.x, shift.y
        is_resized = frame.size != motion_model.image_size
        if is_resized:
            previous_size = motion_model.image_size
            last_position.box = last_position.box.scale_to_resolution(previous_size, frame.size)
            last_position.image_box = last_position.box
            motion_model.set_image_size(frame.size)
            self._local_search.distractors.clear()
            self._overlay_detector.reset(frame, motion_model.box)
        if elapsed_seconds > MAX_FRAME_GAP_SECONDS:
            shift = shift._replace(is_scene_cut=True)
        if is_resized or shift.is_scene_cut:
            self._proposal_generator.reset_scene()
            self._redetector.reset()
            self._verifier.require_appearance_check()
            self._template_matcher = None
        motion_model.predict_box(translation, elapsed_seconds)
        last_position.advance_frame(shift, min(elapsed_seconds, MAX_FRAME_GAP_SECONDS))
        self._local_search.distractors.apply_camera_shift(translation)
        self._proposal_generator.apply_camera_shift(translation)

    def _track_by_template_matching(
        self, frame: Frame, elapsed_seconds: float
    ) -> TrackEstimate | None:
        """Updates the box and reuses the previous log odds. Returns None if the match fails."""
        motion_model, matcher = self._motion_model, self._template_matcher
        if matcher is None:
            return None
        matched_box = matcher.match_template(frame, motion_model.box, elapsed_seconds)
        if matched_box is None:
            self._template_matcher = None
            return None
        motion_model.apply_measurement(matched_box, matcher.score)
        self._verifier.record_position(motion_model.box)
        self._distractor_miner.advance_frame(frame, motion_model.box, has_budget=True)
        return TrackEstimate(motion_model.box, self._estimate.log_odds, is_tracking=True)

    def _track_target(self, frame: Frame) -> TrackEstimate:
        """Runs the network at the predicted position. Declares the target lost if that fails."""
        verifier, settings = self._verifier, self._settings
        verifier.last_position.box = self._motion_model.box
        box, score = self._search_locally(frame)
        is_update_due = self._searches_since_template_update >= settings.refresh_frames
        is_continuous = verifier.check_continuity(box, score)
        if score < settings.follow_score:
            return self._mark_lost(verifier.compute_coasting_log_odds())
        # An appearance check takes a third of an update, so a continuous track usually skips it.
        appearance = descriptor = None
        if is_update_due or not is_continuous:
            appearance = self._local_search.extract_appearance(frame, box)
            descriptor = appearance.descriptor
        log_odds = verifier.compute_tracking_log_odds(frame, box, score, descriptor)
        if log_odds < settings.lose_evidence or score < settings.lose_score:
            return self._mark_lost(log_odds)

        verifier.record_position(box, is_occluded=score < settings.sure_score)
        is_reliable = score > settings.refresh_score and log_odds > settings.refresh_evidence
        if appearance and is_update_due and is_reliable:
            self._update_target_models(frame, appearance)
        self._distractor_miner.advance_frame(frame, box, has_budget=appearance is None)
        is_confident = verifier.is_track_continuous and score > settings.sure_score
        if is_confident and settings.glide_match < 1:
            has_distractors = bool(self._local_search.distractors)
            self._template_matcher = TemplateMatcher(
                frame, box, score, settings.glide_match, has_distractors=has_distractors
            )
        return TrackEstimate(box, log_odds, is_tracking=True)

    def _reacquire_target(self, frame: Frame) -> TrackEstimate:
        """Searches for the lost target at its predicted position, then in the whole frame."""
        verifier, settings, motion_model = self._verifier, self._settings, self._motion_model
        is_local_search_skipped = self._remaining_skip_count > 0
        has_verified = False
        if is_local_search_skipped:
            self._remaining_skip_count -= 1
            motion_model.apply_measurement(motion_model.box, score=0)
            log_odds = self._estimate.log_odds
        else:
            box, score = self._search_locally(frame)
            log_odds = verifier.compute_coasting_log_odds()
            is_match = False
            if has_verified := score >= settings.follow_score:
                descriptor = self._local_search.extract_appearance(frame, box).descriptor
                log_odds = verifier.compute_reacquisition_log_odds(frame, box, score, descriptor)
                is_match = log_odds > settings.find_evidence and score >= settings.find_score
            self._local_match_count = self._local_match_count + 1 if is_match else 0
            if is_match:
                required_count = STALE_CONFIRMATION_COUNT if verifier.last_position.is_stale else 1
                if self._local_match_count >= required_count:
                    return self._acquire_target(log_odds)
                return TrackEstimate(box, log_odds, is_tracking=False)
            is_unlikely = log_odds < MIN_LOCAL_SEARCH_LOG_ODDS and score < settings.refresh_score
            if is_unlikely and not verifier.last_position.is_recent:
                self._remaining_skip_count = LOCAL_SEARCH_SKIP_FRAME_COUNT

        crop_budget = 2 if is_local_search_skipped else 1
        detection = self._redetector.detect_target(
            frame, motion_model.box, crop_budget, can_verify=not has_verified
        )
        if detection:
            motion_model.reset_to_box(detection.box)
            self._local_search.distractors.clear()
            return self._acquire_target(detection.log_odds_history[-1])
        # Leave the next frame's template encoding to the redetector's candidates.
        if has_verified and self._redetector.has_pending_candidates:
            self._remaining_skip_count = max(self._remaining_skip_count, 1)
        return TrackEstimate(motion_model.box, log_odds, is_tracking=False)

    def _search_locally(self, frame: Frame) -> tuple[Box, float]:
        """Corrects the motion model by a local search. Returns its box, and the network's score."""
        motion_model, is_tracking = self._motion_model, self._estimate.is_tracking
        measured_box, score = self._local_search.search_locally(
            frame, motion_model.box, motion_model.prediction_uncertainty, is_tracking
        )
        frame_count, self._frames_since_local_search = self._frames_since_local_search, 0
        self._searches_since_template_update += 1
        motion_model.apply_measurement(measured_box, score, frame_count if is_tracking else 1)
        return motion_model.box, score

    def _mark_lost(self, log_odds: float) -> TrackEstimate:
        """Declares the target lost. Redetection starts on the next frame."""
        self._motion_model.restore_mean_size()
        self._verifier.last_position.set_size(*self._motion_model.box[2:])
        self._redetector.reset()
        self._remaining_skip_count = self._local_match_count = 0
        return TrackEstimate(self._motion_model.box, log_odds, is_tracking=False)

    def _acquire_target(self, log_odds: float) -> TrackEstimate:
        """Resumes tracking at the motion model's box."""
        self._verifier.record_position(self._motion_model.box)
        self._verifier.require_appearance_check()
        return TrackEstimate(self._motion_model.box, log_odds, is_tracking=True)

    def _update_target_models(self, frame: Frame, appearance: Appearance) -> None:
        appearance_model = self._verifier.appearance_model
        self._local_search.template.update_features(appearance.template_features)
        appearance_model.add_target_view(appearance.descriptor)
        if self._template_update_count % TEMPLATE_UPDATES_PER_FULL_UPDATE == 0:
            self._proposal_generator.update_target_model(appearance.patch)
            box = self._motion_model.box
            self._verifier.scene_model.add_view(frame, box)
            mirrored_features = self._local_search.encode_template(frame, box, mirrored=True)
            appearance_model.add_target_view(
                replace_shape_descriptor(appearance.descriptor, mirrored_features)
            )
        self._searches_since_template_update = 0
        self._template_update_count += 1
