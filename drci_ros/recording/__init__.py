"""Records a flight as a ROS 2 bag that has a size limit and stays readable after a power loss."""
