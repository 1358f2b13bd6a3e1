"""The live console: what the perception process serves. `nodes.console` connects it to ROS."""
