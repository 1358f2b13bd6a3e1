"""The single-object tracker.

`tracker.py` is the entry point, and decides whether a result is found or lost. It runs
`long_term.py` for the `fast` network and `siamfc.py` for the `paper` network. The stages of the
long-term tracker are, in order:

1. Prediction: `camera_motion.py`, `motion_model.py`.
2. Localisation: `template_matcher.py` or `local_search.py`.
3. Verification: `verification.py`.
4. Redetection of a lost target: `proposals.py`, `redetection.py`.
"""
