import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from drci_ros import Tracker
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

# As the training commands do, but before any test imports torch.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background job starts with SIGINT ignored, and its child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not item.get_closest_marker("cv_bridge"):
        forbid_skip_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skip_in_ci((yield).get_result())


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip here: {report.longrepr[2]}"


@pytest.fixture(scope="session")
def repository_root():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def real_clips_directory(repository_root):
    directory = repository_root.parent / "shared" / "uav"
    if not directory.is_dir():
        pytest.skip(f"the real clips are not at {directory}")
    return directory


@pytest.fixture(scope="session")
def scene():
    return SyntheticScene(SceneSettings(width=640, height=480, seconds=4))


@pytest.fixture(scope="session")
def scene_images(scene):
    rendered = [scene.render_image(index) for index in range(scene.frame_count)]
    for image in rendered:
        image.flags.writeable = False
    return rendered


@pytest.fixture
def tracker():
    return Tracker()
