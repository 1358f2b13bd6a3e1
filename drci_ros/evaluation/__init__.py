"""Runs trackers on labelled sequences, and computes, stores and reports their accuracy."""
