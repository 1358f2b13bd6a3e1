"""The tracker node's logic, without ROS. Replay runs the same code."""
