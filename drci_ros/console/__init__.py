"""The operator's page, for a live camera and for video files. See docs/console.md."""
