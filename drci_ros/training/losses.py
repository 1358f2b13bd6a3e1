"""The loss functions: contrastive, focal, IoU and quality, with each network's label assignment.

Tensors that recur here:
    logits: (batch, 2, cells, cells), for classification and for box quality.
    edge_distances: (batch, 4, cells, cells), in pixels from each cell to the left, top, right and
        bottom edges of a box.
    box: (batch, 4), the ground truth's centre relative to the search crop's centre, and its size.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from drci_ros.networks.crop_geometry import CropGeometry

EPSILON = 1e-6
FOCAL_ALPHA = 0.25
EDGE_L1_WEIGHT = 2.5


class LossTerms(NamedTuple):
    """Sums over cells of the classification, box and quality losses and of the IoU.

    Dividing `sums` by `counts` gives the means. They are separate so that `counts` can first be
    summed over processes.
    """

    sums: Tensor
    counts: Tensor


Criterion = Callable[[Tensor, Tensor, Tensor, Tensor, CropGeometry], LossTerms]


def compute_contrastive_loss(embeddings: Tensor, target_ids: Tensor, temperature: float) -> Tensor:
    """Computes the supervised contrastive loss (Khosla et al., 2020), averaged over anchors.

    With two embeddings of each target, this is the paper's discriminative representation learning
    (DRL) loss.

    Args:
        embeddings: One unit vector in each row.
        target_ids: Rows with equal ids are positives for each other; all others are negatives.
    """
    is_self = torch.eye(len(target_ids), dtype=torch.bool, device=target_ids.device)
    is_positive = (target_ids[:, None] == target_ids) & ~is_self
    similarity = (embeddings @ embeddings.T / temperature).masked_fill(is_self, -torch.inf)
    log_probabilities = similarity.log_softmax(dim=1).where(is_positive, 0)
    return -(log_probabilities.sum(dim=1) / is_positive.sum(dim=1)).mean()


def compute_focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Computes each cell's focal loss with gamma = 2, without class weights."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return cross_entropy * (logits.sigmoid() - labels) ** 2


def compute_quality_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Computes each cell's KL divergence from `quality`, which is 0 for an exact prediction."""
    entropy = torch.special.entr(quality) + torch.special.entr(1 - quality)
    divergence: Tensor = (
        functional.binary_cross_entropy_with_logits(logits, quality, reduction="none") - entropy
    )
    return divergence


def compute_paper_loss_terms(
    logits: Tensor,
    edge_distances: Tensor,
    box: Tensor,
    is_target_visible: Tensor,
    geometry: CropGeometry,
) -> LossTerms:
    """Labels every cell inside the box as positive, as SiamFC++ does.

    In a negative pair, only the cells inside the box contribute to the classification loss.
    """
    true_distances = compute_edge_distances(box, geometry)
    is_visible, is_inside = is_target_visible.view(-1, 1, 1), (true_distances > 0).all(dim=1)
    positive_mask = (is_inside & is_visible).type_as(logits)
    class_weights = torch.where(is_inside & is_visible, FOCAL_ALPHA, 1 - FOCAL_ALPHA)
    class_weights = class_weights * (is_inside | is_visible)
    iou, _ = compute_iou_and_giou_penalty(edge_distances, true_distances)
    class_loss = compute_focal_loss(logits[:, 0], positive_mask) * class_weights
    box_loss = -iou.clamp(min=EPSILON).log() * positive_mask
    quality_loss = compute_quality_loss(logits[:, 1], compute_centredness(true_distances))
    return _sum_loss_terms(
        (class_loss, positive_mask),
        (box_loss, positive_mask),
        (quality_loss * positive_mask, positive_mask),
        (iou * positive_mask, positive_mask),
    )


def compute_fast_loss_terms(
    logits: Tensor,
    edge_distances: Tensor,
    box: Tensor,
    is_target_visible: Tensor,
    geometry: CropGeometry,
) -> LossTerms:
    """Labels the cells in a central ellipse as positive; a ring around it also regresses the box.

    A box spans only two or three cells, so the ellipse has a minimum radius that contains a cell.
    The box loss is GIoU plus L1, since a ring cell may lie outside the box. The quality label is
    the predicted box's IoU.
    """
    true_distances = compute_edge_distances(box, geometry)
    left_top, right_bottom = true_distances.chunk(2, dim=1)
    radii = (0.3 * box[:, 2:, None, None]).clamp(min=0.75 * geometry.stride)
    squared_radius = (((left_top - right_bottom) / (2 * radii)) ** 2).sum(dim=1)
    positive_mask, regression_mask = (
        ((squared_radius <= limit) & is_target_visible.view(-1, 1, 1)).type_as(logits)
        for limit in (1, 3)
    )
    box_weights = regression_mask * (-0.7 * squared_radius).exp()
    iou, giou_penalty = compute_iou_and_giou_penalty(edge_distances, true_distances)
    edge_error = (edge_distances - true_distances).abs().mean(dim=1) / geometry.search_side
    class_weights = 1 - 0.85 * (regression_mask - positive_mask)
    class_loss = compute_focal_loss(logits[:, 0], positive_mask) * class_weights
    box_loss = (1 - iou + giou_penalty + EDGE_L1_WEIGHT * edge_error) * box_weights
    quality_loss = compute_quality_loss(logits[:, 1], iou.detach().clamp(0, 1))
    return _sum_loss_terms(
        (class_loss, positive_mask),
        (box_loss, box_weights),
        (quality_loss * regression_mask, regression_mask),
        (iou * positive_mask, positive_mask),
    )


CRITERIA: dict[str, Criterion] = {
    "fast": compute_fast_loss_terms,
    "paper": compute_paper_loss_terms,
}


def compute_edge_distances(box: Tensor, geometry: CropGeometry) -> Tensor:
    """Computes the regression targets for `box`. A cell outside it has a negative distance."""
    offsets = torch.arange(geometry.cells, device=box.device) - (geometry.cells - 1) / 2
    positions = torch.stack(torch.meshgrid(offsets, offsets, indexing="xy")) * geometry.stride
    centre, size = box[..., None, None].chunk(2, dim=1)
    return torch.cat([positions - centre + size / 2, centre - positions + size / 2], dim=1)


def compute_iou_and_giou_penalty(
    edge_distances: Tensor, true_distances: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the IoU, and the fraction of the enclosing box that lies outside the union."""
    intersection = _compute_area(edge_distances.minimum(true_distances))
    enclosing_area = _compute_area(edge_distances.maximum(true_distances))
    union = _compute_area(edge_distances) + _compute_area(true_distances) - intersection
    return intersection / (union + EPSILON), (enclosing_area - union) / (enclosing_area + EPSILON)


def compute_centredness(edge_distances: Tensor) -> Tensor:
    """Computes FCOS centre-ness: 1 at the box's centre, and 0 on its edges and outside it."""
    left_top, right_bottom = edge_distances.clamp(min=0).chunk(2, dim=1)
    ratios = left_top.minimum(right_bottom) / left_top.maximum(right_bottom).clamp(min=EPSILON)
    return ratios.prod(dim=1).sqrt()


def _compute_area(edge_distances: Tensor) -> Tensor:
    left_top, right_bottom = edge_distances.chunk(2, dim=1)
    width, height = (left_top + right_bottom).clamp(min=0).unbind(1)
    return width * height


def _sum_loss_terms(*terms: tuple[Tensor, Tensor]) -> LossTerms:
    """Sums each term's per-cell values and per-cell weights."""
    return LossTerms(
        *(torch.stack([cells.sum() for cells in column]) for column in zip(*terms, strict=True))
    )
