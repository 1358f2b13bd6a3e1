"""Gimbal and follow-me controllers. They do no I/O and read no clock: time is passed in.

Units are metres, radians and seconds unless a name has another unit. Axes follow REP 103.
"""
