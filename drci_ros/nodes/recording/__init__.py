"""The inputs of the recorder node."""
