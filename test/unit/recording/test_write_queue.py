from support.builders.flights import (
    LATCHED_TOPICS,
    build_records,
    build_state_entry,
    build_video_records,
)

from drci_ros.recording.write_queue import WriteQueue


def test_full_queue_drops_video_first_and_retains_last_latched_record():
    queue = WriteQueue(100_000, LATCHED_TOPICS)
    is_queued = [queue.add_record(record) for record in build_video_records(range(9))]
    assert is_queued == [True] * 7 + [False] * 2
    state_records = build_records(
        build_state_entry(1 + index, "follow", str(index)) for index in range(1000)
    )
    for record in state_records:
        queue.add_record(record)
    records = queue.drain_records()
    assert records[7:17] == state_records[:10]
    assert records[-1] == state_records[-1]
    assert len(records) < 200
    assert queue.drain_records() == []
