"""Structured pruning: scores a network's filters, and removes the lowest-scoring."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import torch
from torch import Tensor

from drci_ros.core.errors import SettingError
from drci_ros.networks.loading import create_network
from drci_ros.networks.siamese import NetworkShape, SiameseNetwork
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.filter_groups import FilterGroup, list_filter_groups
from drci_ros.training.losses import CRITERIA
from drci_ros.training.objective import compute_tracking_loss
from drci_ros.training.recipe import LossSettings, PruningSettings

# ONNX Runtime's fastest int8 convolutions need a channel count that is a multiple of this.
INT8_CHANNEL_MULTIPLE = 16

FilterScores = dict[FilterGroup, Tensor]


def compute_pruned_shape(
    network: SiameseNetwork, settings: PruningSettings, explicit_widths: Mapping[str, int]
) -> NetworkShape:
    """Applies the ratios in `settings` to layers not in `explicit_widths`. Raises SettingError."""
    if settings.method == "obs" and network.name != "fast":
        raise SettingError(f"pruning.method obs needs the `fast` network, not `{network.name}`")
    original_widths = asdict(network.shape)
    widths = {}
    for group in list_filter_groups(network.shape):
        exact_width = getattr(settings, group.ratio_field) * original_widths[group.width_field]
        # The epsilon keeps a product such as 0.7 x 90 from rounding down to 62.
        width = max(1, math.floor(exact_width + 1e-9))
        if network.name == "fast":
            width = INT8_CHANNEL_MULTIPLE * max(1, round(width / INT8_CHANNEL_MULTIPLE))
        widths[group.width_field] = min(width, original_widths[group.width_field])
    shape = network.shape.from_mapping({**original_widths, **widths, **explicit_widths})
    for name, width in asdict(shape).items():
        if name not in widths and width != original_widths[name]:
            raise SettingError(f"pruning cannot change shape.{name} from {original_widths[name]}")
        if width > original_widths[name]:
            raise SettingError(
                f"cannot prune {name} from {original_widths[name]} filters to {width}"
            )
    return shape


def score_filters(
    network: SiameseNetwork,
    batches: Iterable[TrainingBatch],
    method: str,
    loss_settings: LossSettings,
) -> FilterScores:
    """Returns each filter's mean importance over the pairs. `method` is `fisher` or `rank`."""
    network.eval()
    groups = list_filter_groups(network.shape)
    totals, pair_count = dict.fromkeys(groups, torch.tensor(0.0)), 0
    for batch in batches:
        if method == "fisher":
            scores = _compute_fisher_scores(network, batch, loss_settings)
        else:
            scores = _compute_rank_scores(network, batch)
        totals = {group: totals[group] + scores[group].sum(dim=0) for group in groups}
        pair_count += len(batch.box)
    return {group: total / pair_count for group, total in totals.items()}


def select_top_filters(scores: FilterScores, shape: NetworkShape) -> dict[FilterGroup, Tensor]:
    """Returns the indices of each group's highest scores, in ascending order of index."""
    kept_indices = {}
    for group, values in scores.items():
        ranking = values.argsort(descending=True, stable=True)
        kept_indices[group] = ranking[: getattr(shape, group.width_field)].sort().values
    return kept_indices


def prune_network(
    network: SiameseNetwork, kept_indices: Mapping[FilterGroup, Tensor]
) -> SiameseNetwork:
    """Returns a smaller network, equivalent to `network` with all other filters masked to zero."""
    weights = dict(network.state_dict())
    for group, indices in kept_indices.items():
        producer_prefixes = tuple(f"{producer}." for producer in group.producers)
        for name, tensor in weights.items():
            if tensor.ndim and name.startswith(producer_prefixes):
                weights[name] = tensor[indices]
        for consumer in group.consumers:
            name = next(name for name in weights if name.startswith(f"{consumer}."))
            width = getattr(network.shape, group.width_field)
            # The contrastive projection has an input column for each cell of each channel.
            weights[name] = weights[name].unflatten(1, (width, -1))[:, indices].flatten(1, 2)
    widths = {group.width_field: len(indices) for group, indices in kept_indices.items()}
    pruned_network = create_network(network.name, asdict(network.shape) | widths)
    pruned_network.load_state_dict(weights)
    return pruned_network.eval()


def _compute_fisher_scores(
    network: SiameseNetwork, batch: TrainingBatch, loss_settings: LossSettings
) -> FilterScores:
    """Computes each pair's Fisher information (F-SiamFC++): sum(activation x gradient)^2 / 2.

    That sum is the gradient of a multiplicative gate of 1 on the feature map. The backbone's gates
    apply to both crops.
    """
    gates = {
        group: batch.box.new_ones(len(batch.box), getattr(network.shape, group.width_field))
        for group in list_filter_groups(network.shape)
    }
    for gate in gates.values():
        gate.requires_grad_(True)
    with _hook_feature_maps(network, lambda group, maps: maps * gates[group][..., None, None]):
        template_features = network.encode_template(network.extract_features(batch.template))
        logits, edge_distances = network(batch.search, template_features)
    losses, geometry = [], network.shape.geometry.resize_search_crop(batch.search.shape[-1])
    for row in (slice(index, index + 1) for index in range(len(logits))):
        labels = batch.box[row], batch.is_target_visible[row]
        terms = CRITERIA[network.name](logits[row], edge_distances[row], *labels, geometry)
        losses.append(compute_tracking_loss(terms.sums / terms.counts.clamp(min=1), loss_settings))
    gradients = torch.autograd.grad(torch.stack(losses).sum(), list(gates.values()))
    return {group: gradient**2 / 2 for group, gradient in zip(gates, gradients, strict=True)}


@torch.no_grad()
def _compute_rank_scores(network: SiameseNetwork, batch: TrainingBatch) -> FilterScores:
    """Computes the matrix rank of each feature map of each search crop (P-SiamFC++)."""
    template_features = network.encode_template(network.extract_features(batch.template))
    ranks = {}

    def record_rank(group: FilterGroup, feature_maps: Tensor) -> Tensor:
        ranks[group] = torch.linalg.matrix_rank(feature_maps).float()
        return feature_maps

    with _hook_feature_maps(network, record_rank):
        network(batch.search, template_features)
    return ranks


@contextmanager
def _hook_feature_maps(
    network: SiameseNetwork, transform: Callable[[FilterGroup, Tensor], Tensor]
) -> Iterator[None]:
    """Passes the output of each group's first producer through `transform`."""
    with ExitStack() as hooks:
        for group in list_filter_groups(network.shape):
            block = network.get_submodule(group.producers[0])
            hooks.enter_context(
                block.register_forward_hook(lambda _, __, maps, group=group: transform(group, maps))
            )
        yield
