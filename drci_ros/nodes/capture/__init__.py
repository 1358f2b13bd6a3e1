"""The parts of the camera node."""
