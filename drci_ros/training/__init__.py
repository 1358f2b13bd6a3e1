"""Trains networks on labelled clips, and exports their checkpoints as model files."""
