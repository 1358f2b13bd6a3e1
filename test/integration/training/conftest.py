import pytest
from support.builders.synthetic_clips import write_synthetic_dataset

from drci_ros.training.export import quantisation


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("synthetic_dataset"), 30)


@pytest.fixture(autouse=True)
def reduce_calibration_pixel_count(monkeypatch):
    """Calibrates int8 ranges on an eighth of the crops, which is enough for these short clips."""
    pixel_count = quantisation.CALIBRATION_PIXEL_COUNT // 8
    monkeypatch.setattr(quantisation, "CALIBRATION_PIXEL_COUNT", pixel_count)
