"""Fixtures for the tests that run nodes. rclpy is imported only by the tests that need it."""

import itertools
import os
from contextlib import closing

import pytest
from support.harnesses.waiting import LONG_TIMEOUT_SECONDS

# Loopback and a private domain, even when pytest runs outside scripts/isolated.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(50 + os.getpid() % 50)
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"

NAMESPACE_INDICES = itertools.count()


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Keeps the console's key and saved ports out of the user's home directory."""
    directory = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(directory))
    return directory


@pytest.fixture(scope="session")
def ros_context():
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from drci_ros.nodes.common.transport import IMAGE_PUBLISHER_PROFILE, get_transport_environment

    with pytest.MonkeyPatch.context() as patch:
        for name, value in get_transport_environment(IMAGE_PUBLISHER_PROFILE).items():
            patch.setenv(name, value)
        # rclpy's handlers would intercept the signals that stop pytest.
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        yield
        rclpy.shutdown()


@pytest.fixture
def harness(ros_context, tmp_path):
    from support.harnesses.ros import RosHarness

    harness = RosHarness(tmp_path, f"/drone{next(NAMESPACE_INDICES)}")
    yield harness
    harness.close()


@pytest.fixture
def long_timeouts(harness):
    """The test also needs a `timeout` marker."""
    harness.timeout_seconds = LONG_TIMEOUT_SECONDS


@pytest.fixture
def scene_stream(tmp_path):
    from support.harnesses.node_pipeline import SceneStream

    with closing(SceneStream(tmp_path)) as stream:
        yield stream
