import math

from drci_ros.core.time import Watchdog


def test_watchdog_is_fresh_up_to_and_including_the_timeout():
    watchdog = Watchdog(0.5)
    assert not watchdog.is_fresh(0.0)
    watchdog.feed(1.0)
    assert watchdog.is_fresh(1.5)
    assert not watchdog.is_fresh(math.nextafter(1.5, math.inf))


def test_reset_restores_the_initial_state():
    watchdog = Watchdog(0.5)
    watchdog.feed(1.0)
    assert watchdog.was_ever_fed
    watchdog.reset()
    assert not watchdog.was_ever_fed
    assert not watchdog.is_fresh(1.0)
