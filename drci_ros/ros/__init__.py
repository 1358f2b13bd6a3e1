"""ROS topics and message parsing, shared by the nodes and the bag tools. Imports no rclpy."""
