"""The scale and alignment of teacher features."""

import torch

from drci_ros.networks.fast import FastShape
from drci_ros.networks.paper import PaperShape
from drci_ros.training.distillation import Teacher, load_teacher


class AveragePoolingTeacher(Teacher):
    channel_count, input_side, stride = 3, 192, 16

    def extract_features(self, crops):
        return torch.nn.functional.avg_pool2d(crops, 16)


def test_teacher_features_are_sampled_at_student_cell_centres():
    x_coordinates = (torch.arange(303.0) - 151).expand(1, 3, 303, 303)
    features = AveragePoolingTeacher()(x_coordinates, cell_count=28, student_stride=8)
    torch.testing.assert_close(features[0, 0, 5], (torch.arange(28) - 13.5) * 8, atol=0.01, rtol=0)


def test_tracker_teacher_resizes_crops_to_its_training_scale():
    assert load_teacher("fast", FastShape().geometry).input_side == 160
    assert load_teacher("fast", PaperShape().geometry).input_side == 192
