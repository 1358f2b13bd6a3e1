"""Readers for the storage formats of a bag: MCAP, SQLite and ROS 1."""
