import pytest

from drci_ros.core.boxes import Box
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.tracking.motion_model import MotionModel


@pytest.mark.parametrize(
    ("measured_width", "frame_count", "min_width", "max_width"),
    [(15, 6, 40, 60), (15, 150, 14, 16), (120, 6, 110, 120)],
    ids=["recent_shrinkage", "old_shrinkage", "growth"],
)
def test_restore_mean_size_undoes_only_a_recent_shrinkage(
    measured_width, frame_count, min_width, max_width
):
    model = MotionModel(Box.from_centre(300, 200, 60, 30), (640, 360), LongTermSettings())
    for _ in range(frame_count):
        model.predict_box((0, 0), 1 / 30)
        model.apply_measurement(Box.from_centre(300, 200, measured_width, 30), 0.7)
    model.restore_mean_size()
    assert min_width < model.box.w < max_width
    assert (*model.box.centre, model.box.h) == pytest.approx((300, 200, 30))
