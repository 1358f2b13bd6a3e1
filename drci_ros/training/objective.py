"""The training objective: the weighted sum of the tracking, contrastive and distillation losses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.distributed import DistributedContext
from drci_ros.training.losses import (
    EPSILON,
    LossTerms,
    compute_contrastive_loss,
    compute_quality_loss,
)
from drci_ros.training.recipe import LossSettings

# TensorBoard tags. `loss/drl` is the contrastive loss, and `loss/teacher` the distillation loss.
METRIC_NAMES = (
    "loss/total",
    "loss/class",
    "loss/box",
    "loss/quality",
    "iou",
    "loss/drl",
    "loss/teacher",
)
# A teacher can be slower than its student, so only every Nth search crop is distilled.
DISTILLATION_INTERVAL = 2
# An edge error of this weight costs about as much as it does in the IoU loss.
SQUARED_PIXEL_WEIGHT = 0.01


class TeacherOutputs(NamedTuple):
    """The fields of `StudentOutputs` that output distillation compares."""

    logits: Tensor
    edge_distances: Tensor
    backbone_features: Tensor


class StudentOutputs(NamedTuple):
    """The results of one forward pass.

    Attributes:
        embeddings: The rows of the templates, followed by those of the positive templates.
        backbone_features: Those of the templates, then those of the search crops, a row per cell.
        distillation_features: Search features projected to the teacher's channels, if there is one.
    """

    logits: Tensor
    edge_distances: Tensor
    embeddings: Tensor
    backbone_features: Tensor
    distillation_features: Tensor | None


class Student(nn.Module):
    """All trainable layers behind one forward call, as DistributedDataParallel requires.

    Attribute names are tensor names in checkpoints. `imitate` is the distillation projection head.
    """

    def __init__(self, network: SiameseNetwork, teacher_channel_count: int | None) -> None:
        super().__init__()
        self.network = network
        self.imitate = None
        if teacher_channel_count:
            self.imitate = nn.Sequential(
                nn.Conv2d(network.feature_width, teacher_channel_count, 1),
                nn.GELU(),
                nn.Conv2d(teacher_channel_count, teacher_channel_count, 1),
            )

    def forward(
        self, template: Tensor, positive_template: Tensor, search: Tensor
    ) -> StudentOutputs:
        network = self.network
        template_features = network.extract_features(torch.cat([template, positive_template]))
        search_features = network.extract_features(search)
        logits, edge_distances = network.predict_boxes(
            search_features, network.encode_template(template_features[: len(template)])
        )
        distillation_features = (
            self.imitate(search_features[::DISTILLATION_INTERVAL]).float() if self.imitate else None
        )
        return StudentOutputs(
            logits.float(),
            edge_distances.float(),
            network.compute_embedding(template_features),
            flatten_cells(template_features[: len(template)], search_features),
            distillation_features,
        )


def flatten_cells(*feature_maps: Tensor) -> Tensor:
    """Concatenates the cells of all maps, as (cells, channels)."""
    return torch.cat([maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in feature_maps]).float()


def compute_tracking_loss(mean_terms: Tensor, settings: LossSettings) -> Tensor:
    """Computes the weighted sum of the mean classification, box and quality losses."""
    return (
        mean_terms[0]
        + settings.box_weight * mean_terms[1]
        + settings.quality_weight * mean_terms[2]
    )


def compute_total_loss(
    outputs: StudentOutputs,
    terms: LossTerms,
    distillation_loss: Tensor,
    batch: TrainingBatch,
    settings: LossSettings,
    context: DistributedContext,
) -> tuple[Tensor, Tensor]:
    """Returns the loss to differentiate, and this process's values for METRIC_NAMES.

    DistributedDataParallel averages the processes' gradients. The loss is scaled so that this
    average is the gradient of the whole batch: counts are summed over processes, and every
    process's embeddings are negatives in the contrastive loss.
    """
    mean_terms = context.world_size * terms.sums / context.reduce_sum(terms.counts).clamp(min=1)
    contrastive_loss = compute_contrastive_loss(
        context.gather_rows(outputs.embeddings),
        context.gather_rows(batch.target_ids.repeat(2)),
        settings.drl_temperature,
    )
    local_loss = (
        compute_tracking_loss(mean_terms, settings) + settings.teacher_weight * distillation_loss
    )
    reported_loss = local_loss + settings.drl_weight * contrastive_loss
    metrics = torch.stack([reported_loss, *mean_terms, contrastive_loss, distillation_loss])
    loss = local_loss + context.world_size * settings.drl_weight * contrastive_loss
    return loss, metrics.detach()


def compute_feature_distillation_loss(
    student_features: Tensor, teacher_features: Tensor, context: DistributedContext
) -> Tensor:
    """Computes the mean cosine distance to the centred teacher features.

    Without centring, the student could lower the loss by predicting only the mean feature.
    """
    local_mean = teacher_features.mean(dim=(0, 2, 3), keepdim=True)
    mean = context.reduce_sum(local_mean) / context.world_size
    return 1 - functional.cosine_similarity(student_features, teacher_features - mean).mean()


def compute_output_distillation_loss(student: StudentOutputs, teacher: TeacherOutputs) -> Tensor:
    """Computes the distance to a teacher with the same geometry and backbone channels.

    The quality and box terms are weighted by the teacher's class probability. The feature term
    keeps the template features, which verification compares, close to the teacher's.
    """
    probabilities = teacher.logits.sigmoid()
    weights = probabilities[:, 0]
    class_loss, quality_loss = compute_quality_loss(student.logits, probabilities).unbind(1)
    edge_loss = (student.edge_distances - teacher.edge_distances).square().mean(dim=1)
    cell_losses = class_loss + weights * (quality_loss + SQUARED_PIXEL_WEIGHT * edge_loss)
    feature_loss = functional.mse_loss(student.backbone_features, teacher.backbone_features)
    feature_variance = teacher.backbone_features.var(dim=0).mean().clamp(min=EPSILON)
    return cell_losses.sum() / weights.sum().clamp(min=1) + feature_loss / feature_variance
