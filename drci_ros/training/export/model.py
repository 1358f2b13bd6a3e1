"""Builds a model from a network: its ONNX graphs, stored weights and calibrated settings."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.evaluation.robustness import LabelledVideo
from drci_ros.inference.model_file import Model, OnnxGraph
from drci_ros.inference.onnx_backend import OnnxBackend
from drci_ros.inference.tracking_settings import SiamFcSettings, TrackingSettings
from drci_ros.networks.crop_geometry import CropGeometry, create_blank_crop
from drci_ros.networks.deployed import SearchModule, TemplateModule
from drci_ros.networks.loading import build_network
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.export.graphs import export_graph
from drci_ros.training.export.quantisation import InputFeed, sample_calibration_pairs
from drci_ros.training.progress import create_progress_bar
from drci_ros.training.score_calibration import calibrate_score, create_synthetic_track

# A network with more parameters stores its filters as float16.
MAX_FLOAT32_PARAMETER_COUNT = 2_000_000


def export_model(
    network: SiameseNetwork,
    tracking: TrackingSettings,
    quantisation_sources: Sequence[Path] = (),
    labelled_tracks: Sequence[LabelledVideo] = (),
    tracking_overrides: Mapping[str, Any] | None = None,
) -> Model:
    """Returns the model for `network`. Raises DrciError.

    Args:
        quantisation_sources: Videos or image directories. If there are any, the graphs are int8.
        labelled_tracks: Videos to calibrate the score on. If there are none, an existing
            calibration for these weights is kept, or else the synthetic scene is used.
        tracking_overrides: Values that replace those in `tracking`. They are in effect during the
            score calibration, and take precedence over its result.
    """
    overrides = tracking_overrides or {}
    model = _build_model(network, replace(tracking, **overrides), quantisation_sources)
    if tracking.chance_frames and not labelled_tracks:
        return model
    backend, tracks = OnnxBackend(model, threads=1), labelled_tracks or [create_synthetic_track()]
    calibrated_tracking = calibrate_score(backend, model.geometry, model.tracking, tracks)
    return replace(model, tracking=replace(calibrated_tracking, **overrides))


def _build_model(
    network: SiameseNetwork, tracking: TrackingSettings, quantisation_sources: Sequence[Path]
) -> Model:
    shape, geometry = asdict(network.shape), network.shape.geometry
    is_int8 = bool(quantisation_sources)
    weights = _convert_weights(network)
    # Export a copy with the stored precision; quantisation also modifies it in place.
    network = build_network(network.name, shape, weights)
    if is_int8:
        pairs = sample_calibration_pairs(quantisation_sources, geometry)
    else:
        pairs = [
            (create_blank_crop(geometry.template_side), create_blank_crop(geometry.search_side))
        ]
    templates, search_crops = zip(*pairs, strict=True)
    template_module = TemplateModule(network)
    template_features = [
        template_module(torch.from_numpy(template[None])).numpy() for template in templates
    ]

    def export_search_graph(search_geometry: CropGeometry) -> OnnxGraph:
        feeds = _build_search_feeds(search_crops, template_features, search_geometry.search_side)
        module = SearchModule(network, search_geometry)
        return export_graph(module, feeds, "candidates", is_int8=is_int8)

    # SiamFC encodes its template only once, and a float32 graph with external weights is smaller.
    is_template_int8 = is_int8 and not isinstance(tracking, SiamFcSettings)
    template_feeds = [{"crop": template[None]} for template in templates]
    search_geometries, search_graphs = geometry.get_search_geometries(), {}
    with create_progress_bar(
        range(1 + len(search_geometries)), desc="exporting", unit="graph", leave=False
    ) as progress_bar:
        # `keys` is the ONNX name of the template features.
        template_graph = export_graph(
            template_module, template_feeds, "keys", is_int8=is_template_int8
        )
        progress_bar.update()
        for side, search_geometry in search_geometries.items():
            search_graphs[side] = export_search_graph(search_geometry)
            progress_bar.update()
    return Model(
        network=network.name,
        shape=shape,
        precision="int8" if is_int8 else "float32",
        geometry=geometry,
        tracking=tracking,
        template_graph=template_graph,
        search_graphs=search_graphs,
        weights=weights,
    )


def _convert_weights(network: SiameseNetwork) -> dict[str, FloatArray]:
    """Returns the state dict as arrays in the precision that the model file stores."""
    is_large = sum(weight.numel() for weight in network.parameters()) > MAX_FLOAT32_PARAMETER_COUNT
    return {
        name: (tensor.half() if is_large and tensor.ndim > 1 else tensor).contiguous().numpy()
        for name, tensor in network.state_dict().items()
    }


def _build_search_feeds(
    crops: Sequence[ImageArray], template_features: Sequence[FloatArray], side: int
) -> list[InputFeed]:
    """Pairs the central `side` x `side` pixels of each crop with its template's features."""
    margin = (len(crops[0]) - side) // 2
    centre = slice(margin, margin + side)
    return [
        {"crop": crop[None, centre, centre].copy(), "keys": features}
        for crop, features in zip(crops, template_features, strict=True)
    ]
