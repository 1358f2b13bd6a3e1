import pytest
from support.builders.datasets import GROUND_TRUTH_TEXT, build_dataset

from drci_ros.console.file.labels import LABELS_HEADER
from drci_ros.training.data.split import load_dataset_split
from drci_ros.training.finetuning import create_finetuning_recipe


@pytest.mark.parametrize("header", ["", LABELS_HEADER])
def test_finetuning_reports_model_labelled_videos(tmp_path, capsys, header):
    build_dataset(tmp_path, {"a.mp4": range(12), "a.txt": header + GROUND_TRUTH_TEXT})
    load_dataset_split(create_finetuning_recipe("fast", [tmp_path], []), tmp_path)
    assert ("1 of the videos are model-labelled" in "".join(capsys.readouterr())) == bool(header)
