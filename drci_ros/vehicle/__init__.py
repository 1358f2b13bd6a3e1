"""The autopilot logic that the MAVLink node and the MAVROS bridge share. It does no I/O.

`now` is the monotonic time in seconds throughout.
"""
