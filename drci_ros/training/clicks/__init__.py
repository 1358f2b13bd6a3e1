"""Trains the click network, which predicts an object's box from a point on it."""
