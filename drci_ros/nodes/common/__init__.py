"""Code that several nodes, or the launch files, share."""
