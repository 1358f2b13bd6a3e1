"""The direct MAVLink connection to the autopilot, and the gimbal and camera protocols.

`now` is the monotonic time in seconds throughout.
"""
