"""The `fast` tracking settings as stored in model formats 1 and 2, and checkpoint format 1."""

LEGACY_TRACKING_SETTINGS = {
    "lose_score": 0.2,
    "find_score": 0.5,
    "window_weight": 0.8,
    "jump_pixels": 16.0,
    "doubt_reach": 3.5,
    "narrow_doubt": 0.25,
    "doubt_zoom": 0.4,
    "distractor_penalty": 0.9,
    "sure_score": 0.5,
    "size_penalty": 0.5,
    "size_rate": 0.67,
    "size_correction": 0.7,
    "velocity_rate": 0.4,
    "velocity_lead": 0.75,
    "follow_score": 0.1,
    "refresh_score": 0.4,
    "refresh_frames": 5,
    "refresh_rate": 0.3,
    "anchor_weight": 0.4,
}
