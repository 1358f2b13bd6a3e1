"""`drci replay`: runs the tracker node's pipeline on a bag, and reports the results."""
