from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.tracker_inputs import InitEvent
from drci_ros.replay.input_frames import InputFrame, simulate_frame_drops


def simulate_depth_one_queue(image_times, budget):
    """Returns the times of the images that are processed, by stepping through every time unit."""
    processed_times, queued_time, busy_until = [], None, 0
    for now in range(max(image_times, default=0) + budget + 2):
        for arrival_time in (None, now if now in image_times else None):
            queued_time = arrival_time or queued_time
            if queued_time and now >= busy_until:
                processed_times.append(queued_time)
                queued_time, busy_until = None, now + budget
    return processed_times


@given(st.lists(st.tuples(st.integers(1, 50), st.booleans()), max_size=40), st.integers(0, 120))
def test_frame_drops_preserve_order_and_match_depth_one_queue(event_specs, budget):
    log_times = accumulate(period for period, _ in event_specs)
    events = [
        InitEvent(log_time, 0, None) if is_init_event else ImageRecord(0, log_time, 0, None)
        for log_time, (_, is_init_event) in zip(log_times, event_specs, strict=True)
    ]
    outputs = list(simulate_frame_drops(events, budget))
    assert [getattr(output, "image_record", output) for output in outputs] == events

    image_times = {event.log_time for event in events if isinstance(event, ImageRecord)}
    frames = [output for output in outputs if isinstance(output, InputFrame)]
    processed_times = [frame.image_record.log_time for frame in frames if not frame.is_dropped]
    assert processed_times == simulate_depth_one_queue(image_times, budget)
