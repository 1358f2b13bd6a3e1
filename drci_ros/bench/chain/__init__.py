"""Times the whole chain, from an RTP stream to gimbal commands. See docs/performance.md."""
