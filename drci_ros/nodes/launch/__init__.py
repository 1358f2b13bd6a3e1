"""Resolves the nodes' parameters, and starts their processes. See docs/running.md."""
