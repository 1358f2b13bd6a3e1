"""`drci bench`: measures the speed, memory use and accuracy of each interface."""
