"""A rendered world with a simulated camera, gimbal and vehicle, for the demo and the tests."""
