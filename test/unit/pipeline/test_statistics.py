from drci_ros.pipeline.statistics import FrameStatistics


def test_gaps_count_as_drops_but_pauses_and_stamp_resets_do_not():
    statistics = FrameStatistics(now=0)
    for frame_index in [1, 2, 3, 4, 7, 8, 500, 501, 1, 2]:
        statistics.record_frame(frame_index * 10**8, frame_index * 10**8 + 25 * 10**6, 0.004)
    assert statistics.flush_metrics(now=2) == {
        "rate_hz": "5.0",
        "latency_ms": "25.0",
        "processing_ms": "4.0",
        "processed_frames": "10",
        "dropped_frames": "2",
        "rejected_frames": "0",
    }
    assert statistics.flush_metrics(now=3)["rate_hz"] == "0.0"
