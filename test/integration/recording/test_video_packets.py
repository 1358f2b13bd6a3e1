import os
import shutil
from contextlib import closing
from threading import Event

import numpy as np
import pytest
from support.builders import bags, flights
from support.builders.video_packets import MESSAGE_FORMS, build_panning_images
from support.harnesses.waiting import wait_until

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.images.packets import PARAMETER_SET_KINDS, iterate_nal_units
from drci_ros.recording.recorder import FlightRecorder
from drci_ros.recording.rolling_bag import RollingBag
from drci_ros.recording.settings import RecorderSettings


@pytest.fixture(scope="module")
def packets():
    return bags.encode_frame_packets(build_panning_images(60))


def open_recorder(directory, **overrides):
    settings = RecorderSettings(str(directory), record_free_megabytes=0, **overrides)
    return closing(FlightRecorder(settings, "/cam/image_raw/compressed", flights.LATCHED_TOPICS))


def add_packets(recorder, packets, form="CompressedImage"):
    for record in flights.build_records(bags.build_packet_entries(packets, form)):
        recorder.add_camera_message(record.topic, record.data)


def read_frame_numbers(path):
    """Returns the number of each image from its stamp, and checks that it is readable."""
    with closing(BagReader([path])) as bag:
        images = list(RecordedCamera(bag, PlaybackRange()))
    assert all(image.decode_frame() for image in images)
    return [round((image.stamp - bags.get_frame_stamp(0)) * 30 / 10**9) for image in images]


def read_frame_numbers_by_file(directory):
    return sorted(map(read_frame_numbers, directory.glob("*.mcap")))


@pytest.mark.parametrize("form", MESSAGE_FORMS)
def test_packets_are_stored_unchanged_from_a_keyframe_despite_record_rate(tmp_path, packets, form):
    with open_recorder(tmp_path, record_rate=1) as recorder:
        add_packets(recorder, packets[7:], form)
    messages = [message for *_, message in flights.read_with_rosbags(recorder.bag.directory)]
    assert [bytes(message.data) for message in messages] == [item.data for item in packets[10:]]
    assert (recorder.received_frame_count, recorder.recorded_frame_count) == (53, 50)


def test_messages_keep_their_publication_times(tmp_path):
    (record,) = flights.build_records([flights.build_height_entry(0, 5)])
    with open_recorder(tmp_path) as recorder:
        for monotonic_nanoseconds in (100, 350):
            recorder.add_message(record.topic, record.data, monotonic_nanoseconds)
    first_entry, second_entry = flights.read_with_rosbags(recorder.bag.directory)
    assert second_entry[1] - first_entry[1] == 250


def test_recording_resumes_at_a_keyframe_after_queue_overflow(tmp_path, packets, monkeypatch):
    fsync_entered, fsync_released = Event(), Event()
    monkeypatch.setattr(os, "fsync", lambda _: (fsync_entered.set(), fsync_released.wait(60)))
    with open_recorder(tmp_path, record_megabytes=10) as recorder:
        add_packets(recorder, packets[:12])
        wait_until(fsync_entered.is_set)
        oversized_packet = packets[12]._replace(data=packets[12].data + bytes(5 * 10**6))
        add_packets(recorder, [oversized_packet, *packets[13:25]])
        fsync_released.set()
    assert "queue is full" in recorder.warnings[0].detail
    assert read_frame_numbers(recorder.bag.directory) == [*range(12), *range(20, 25)]


def test_flight_that_changes_between_video_and_jpeg_is_one_sequence(tmp_path, packets):
    images = build_panning_images(25)
    entries = [
        flights.build_parameters_entry(),
        *bags.build_packet_entries(packets[:15]),
        *(bags.build_image_entry(images[index], index, "jpg") for index in range(15, 20)),
        *bags.build_packet_entries(packets[20:25], first_index=20),
    ]
    assert read_frame_numbers(flights.write_flight(tmp_path, entries)) == list(range(25))


@pytest.mark.parametrize("repeats_parameter_sets", [True, False])
def test_each_file_is_decodable_alone(tmp_path, packets, repeats_parameter_sets):
    def strip_parameter_sets(packet):
        units = [unit for unit in iterate_nal_units(packet) if unit.kind not in PARAMETER_SET_KINDS]
        return packet._replace(data=b"".join(unit.to_annex_b() for unit in units))

    if not repeats_parameter_sets:
        packets = [packets[0], *map(strip_parameter_sets, packets[1:])]
    entries = bags.build_packet_entries(packets)
    directory = flights.write_flight(tmp_path, entries, max_bytes=200_000, batch_size=7)
    numbers_by_file = read_frame_numbers_by_file(directory)
    assert len(numbers_by_file) > 2
    assert np.concatenate(numbers_by_file).tolist() == list(range(60))
    assert read_frame_numbers(directory) == list(range(60))


def test_size_limit_holds_without_keyframes(tmp_path, packets):
    entries = bags.build_packet_entries([packets[0], *[packets[1]] * 1000])
    directory = flights.write_flight(tmp_path, entries, max_bytes=100_000, batch_size=10)
    assert 50_000 < sum(path.stat().st_size for path in directory.iterdir()) <= 100_000


def test_recording_resumes_at_a_keyframe_after_the_disk_was_full(tmp_path, packets, monkeypatch):
    records = flights.build_records(bags.build_packet_entries(packets))
    bag = RollingBag(tmp_path, 10**9, 0, flights.LATCHED_TOPICS)
    bag.write_records(records[:13])
    with monkeypatch.context() as patch:
        usage = shutil.disk_usage(tmp_path)._replace(free=0)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        with pytest.raises(OSError, match="0 MB free"):
            bag.write_records(records[13:22])
    bag.write_records(records[22:26])
    bag.write_records(records[26:35])
    assert read_frame_numbers_by_file(bag.directory) == [[*range(13)], [*range(30, 35)]]
