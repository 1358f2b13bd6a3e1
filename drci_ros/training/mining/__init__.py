"""Mines model-labelled tracks from video that has no labels."""
