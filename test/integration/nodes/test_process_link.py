"""The socket between the processes of a group, and the timers of their event loop."""

import asyncio
import os
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.nodes.common import event_loop, process_link
from drci_ros.nodes.common.bus import MessageBus
from drci_ros.nodes.common.event_loop import MonotonicTimer
from drci_ros.nodes.common.process_link import ProcessLink
from drci_ros.ros.samples import Sample, SampleHeader

TOPIC = "/samples"


@pytest.fixture
def loop(monkeypatch):
    loop = asyncio.new_event_loop()
    for module in (event_loop, process_link):
        monkeypatch.setattr(module, "get_event_loop", lambda: loop)
    yield loop
    loop.close()


def run_until(loop, condition):
    while not condition():
        loop.run_until_complete(asyncio.sleep(0.001))


class LinkedBuses:
    def __init__(self, loop, batch_seconds=0.0):
        self.sender, self.receiver, self.values = MessageBus(), MessageBus(), []
        self.receiver.batch_seconds = batch_seconds
        self.sender.add_publisher(TOPIC)
        self.receiver.add_subscriber(TOPIC, "node", lambda sample: self.values.append(sample.value))
        self.transports = [
            loop.run_until_complete(
                loop.create_unix_connection(lambda bus=bus: ProcessLink(bus), sock=endpoint)
            )[0]
            for bus, endpoint in zip((self.sender, self.receiver), socket.socketpair(), strict=True)
        ]

    def is_connected(self):
        return self.sender.get_subscriber_nodes(TOPIC) and self.receiver.count_publishers(TOPIC)

    def publish_value(self, value):
        self.sender.publish_sample(TOPIC, Sample(SampleHeader(1), value))


@pytest.mark.parametrize("batch_seconds", [0.0, 0.01])
def test_samples_of_any_size_arrive_whole_and_in_order(loop, batch_seconds):
    buses = LinkedBuses(loop, batch_seconds)
    run_until(loop, buses.is_connected)

    @given(st.lists(st.integers(0, 2000), max_size=10), st.integers(0, 10**6))
    def check_transfer(small_sizes, last_size):
        buses.values.clear()
        expected = [bytes([size % 256]) * size for size in (*small_sizes, last_size)]
        for value in expected:
            buses.publish_value(value)
        run_until(loop, lambda: len(buses.values) == len(expected))
        assert buses.values == expected

    check_transfer()


def test_peer_that_stops_reading_costs_no_buffer_and_recovers(loop):
    buses = LinkedBuses(loop)
    run_until(loop, buses.is_connected)
    for _ in range(10_000):
        buses.publish_value(bytes(1000))
    assert 0 < buses.transports[0].get_write_buffer_size() < 2000

    run_until(loop, lambda: not buses.transports[0].get_write_buffer_size())
    buses.publish_value("new")
    run_until(loop, lambda: buses.values[-1:] == ["new"])
    assert len(buses.values) < 10_000


def test_last_batch_is_sent_whole_without_the_loop(loop, monkeypatch):
    monkeypatch.setattr(process_link, "EXIT_TIMEOUT_SECONDS", 30)
    buses = LinkedBuses(loop, batch_seconds=60)
    run_until(loop, buses.is_connected)
    buses.publish_value(bytes(10**6))
    sender_thread = threading.Thread(target=buses.sender.send_last_samples)
    sender_thread.start()
    run_until(loop, lambda: buses.values or not sender_thread.is_alive())
    sender_thread.join()
    buses.transports[0].abort()
    run_until(loop, lambda: not buses.receiver.count_publishers(TOPIC))
    assert buses.values == [bytes(10**6)]


def test_closed_peer_no_longer_counts_as_a_publisher(loop):
    buses = LinkedBuses(loop)
    run_until(loop, buses.is_connected)
    counts = []
    buses.receiver.source_callbacks.append(
        lambda: counts.append(buses.receiver.count_publishers(TOPIC))
    )
    buses.transports[0].abort()
    run_until(loop, lambda: counts)
    assert counts == [0]


def test_peer_of_another_user_is_disconnected(loop, monkeypatch):
    other_user_id = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_user_id)
    buses = LinkedBuses(loop)
    assert all(transport.is_closing() for transport in buses.transports)
    assert not buses.is_connected()


@pytest.mark.parametrize("event_period_ms", [3, 33, 100])
def test_early_calls_do_not_raise_a_timers_rate(loop, monkeypatch, event_period_ms):
    now_ms, call_times = 0, []
    monkeypatch.setattr(loop, "time", lambda: now_ms / 1000)
    timer = MonotonicTimer(0.02, lambda: call_times.append(now_ms))
    event_times = range(event_period_ms, 1000, event_period_ms)
    for now_ms in range(1001):
        loop.run_until_complete(asyncio.sleep(0))
        if now_ms in event_times:
            timer.fire_early()
    assert len(call_times) in (50, 51)
    if event_period_ms > 20:
        assert set(event_times) <= set(call_times)
