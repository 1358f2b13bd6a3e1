"""The recipe: the hyperparameters that determine a run's weights, and their YAML format.

The defaults suit the `fast` network. Field names are keys in recipe files and checkpoints. In them,
`trunk` is the backbone, `rate` the learning rate, and `drl` the paper's discriminative
representation learning, which is a supervised contrastive loss.
"""

import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from drci_ros.core.errors import SettingError, TextError
from drci_ros.core.files import read_text
from drci_ros.core.settings import Settings, define_setting
from drci_ros.core.yaml import parse_yaml
from drci_ros.networks.crop_geometry import CropGeometry

FRACTION_LIMITS = (0, 1)
MAX_RECIPE_BYTES = 2**20
MAX_EXTENDS_DEPTH = 16
# The keys of these sections depend on the network, so only their values can be checked here.
MAX_VALUE_BY_SECTION = {"shape": 4096, "rates": 1000, "frozen": 1}

RecipeMapping = dict[str, Any]


@dataclass(frozen=True)
class DataSourceSettings(Settings):
    path: str = define_setting("Path of a dataset, or a glob pattern that matches several", "")
    weight: float = define_setting(
        "Sampling weight, relative to the other entries", 1.0, (1e-6, 1e6)
    )


@dataclass(frozen=True)
class StartSettings(Settings):
    network: str = define_setting("Network architecture", "fast", choices=("fast", "paper"))
    weights: str = define_setting(
        "Initial weights: `random`, `imagenet` (`fast` only), a shipped model, a model file or a "
        "checkpoint",
        "random",
    )
    unfinished: bool = define_setting("Accept the checkpoint of an unfinished run", False)
    seed: int = define_setting(
        "Random seed for weight initialisation, sampling and augmentation", 0, (0, 2**31)
    )


@dataclass(frozen=True)
class PruningSettings(Settings):
    method: str = define_setting(
        "Criterion that selects the initial network's filters; `obs` (`fast` only) also refits the "
        "remaining weights",
        "none",
        choices=("none", "fisher", "rank", "obs"),
    )
    trunk: float = define_setting("Fraction of filters kept in the backbone", 0.8, (0.01, 1))
    neck: float = define_setting("Fraction of filters kept in the neck", 0.7, (0.01, 1))
    head: float = define_setting("Fraction of filters kept in the head's towers", 0.6, (0.01, 1))
    pairs: int = define_setting("Number of pairs that the filters are scored on", 2048, (1, 10**7))


@dataclass(frozen=True)
class SamplingSettings(Settings):
    max_gap: int = define_setting(
        "Maximum interval between the two frames of a pair, in frames", 100, (1, 10**6)
    )
    pool_megabytes: int = define_setting(
        "Memory for decoded pairs, summed over all devices; the hosts prefetch the same amount",
        1024,
        (1, 10**6),
    )
    search: int = define_setting(
        "Side of the search crop in training, in pixels; 0 is the network's own side", 0, (0, 1024)
    )
    half_resolution: bool = define_setting(
        "Decode and augment crops at half resolution, then upsample them (`paper` only)", False
    )
    reuse: int = define_setting("Number of passes over a pool before it is replaced", 4, (1, 1000))
    streams: int = define_setting(
        "Number of independently sampled parts of a batch; 0 is one for each process", 0, (0, 4096)
    )


@dataclass(frozen=True)
class AugmentationSettings(Settings):
    shift: float = define_setting(
        "Maximum translation of the search crop, as a fraction of its side", 0.35, (0, 0.5)
    )
    zoom: float = define_setting("Maximum scale factor of the search crop", 1.3, (1, 2))
    negatives: float = define_setting(
        "Fraction of negative pairs, whose search crop is from another clip", 0.05, FRACTION_LIMITS
    )
    pose: bool = define_setting(
        "Geometric augmentation: flip, rotation, aspect ratio, elastic deformation and more scale",
        True,
    )
    clutter: bool = define_setting("Paste in backgrounds, distractors, shadows and occluders", True)
    light: bool = define_setting("Photometric augmentation: colour, exposure, blur and noise", True)
    trim: int = define_setting(
        "Maximum number of cells omitted at each edge of the search crop (`fast` only); "
        "consecutive steps cycle through the sizes",
        0,
        (0, 8),
    )


@dataclass(frozen=True)
class LossSettings(Settings):
    box_weight: float = define_setting("Weight of the IoU loss", 3.0, (0, 100))
    quality_weight: float = define_setting("Weight of the quality loss", 1.0, (0, 100))
    drl_weight: float = define_setting("Weight of the contrastive loss", 0.1, (0, 100))
    drl_temperature: float = define_setting("Temperature of the contrastive loss", 0.5, (0.01, 100))
    teacher: str = define_setting(
        "Teacher for distillation: a model, a checkpoint, or `dinov2:NAME`", ""
    )
    teacher_target: str = define_setting(
        "What is distilled: the backbone's `features` through a learned projection, or the "
        "`outputs` and features of the unpruned network",
        "features",
        choices=("features", "outputs"),
    )
    teacher_weight: float = define_setting("Weight of the distillation loss", 4.0, (0, 100))


@dataclass(frozen=True)
class OptimisationSettings(Settings):
    pairs: int = define_setting("Length of the run, in training pairs", 1_000_000, (1, 10**11))
    batch: int = define_setting("Batch size in pairs, summed over all processes", 32, (2, 65536))
    optimiser: str = define_setting(
        "Optimiser; sgd uses momentum 0.9, and muon uses AdamW except for hidden convolutions",
        "adamw",
        choices=("adamw", "sgd", "muon"),
    )
    rate: float = define_setting("Peak learning rate", 0.001, (1e-8, 10))
    warm_up: float = define_setting(
        "Fraction of the run used for linear learning rate warm-up", 0.03, (0, 0.9)
    )
    final_rate: float = define_setting(
        "Learning rate at the end of the cosine decay, as a fraction of the peak",
        0.01,
        FRACTION_LIMITS,
    )
    weight_decay: float = define_setting(
        "Weight decay of convolution and projection weights", 0.03, FRACTION_LIMITS
    )
    clip: float = define_setting("Maximum gradient norm; 0 disables clipping", 5.0, (0, 1e6))
    average: float = define_setting(
        "Time constant of the weights' exponential moving average, as a fraction of the run",
        0.05,
        FRACTION_LIMITS,
    )
    freeze_statistics: bool = define_setting(
        "Freeze the running means and variances of batch normalisation", False
    )


@dataclass(frozen=True)
class ValidationSettings(Settings):
    videos: int = define_setting("Maximum number of validation videos", 8, (0, 10**4))
    frames: int = define_setting(
        "Maximum number of frames tracked in each validation video", 150, (2, 10**6)
    )
    times: int = define_setting(
        "Number of evenly spaced validations after the initial one", 4, (1, 10**4)
    )


@dataclass(frozen=True)
class Recipe:
    """The sections of a recipe file.

    Attributes:
        shape: Overrides of the initial network's shape, or of the architecture's default shape.
        rates: Learning rate multipliers, by layer name.
        frozen: The fraction of the run for which each named layer is frozen.
    """

    data: tuple[DataSourceSettings, ...]
    start: StartSettings = field(default_factory=StartSettings)
    shape: Mapping[str, int] = field(default_factory=dict)
    pruning: PruningSettings = field(default_factory=PruningSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    augmentation: AugmentationSettings = field(default_factory=AugmentationSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    optimisation: OptimisationSettings = field(default_factory=OptimisationSettings)
    rates: Mapping[str, float] = field(default_factory=dict)
    frozen: Mapping[str, float] = field(default_factory=dict)
    validation: ValidationSettings = field(default_factory=ValidationSettings)

    @property
    def step_count(self) -> int:
        return -(-self.optimisation.pairs // self.optimisation.batch)

    def get_training_geometry(self, geometry: CropGeometry) -> CropGeometry:
        """Applies `sampling.search` to a network's `geometry`. Raises SettingError."""
        side = self.sampling.search
        if not side:
            return geometry
        sides = (
            geometry.search_side - trim * 2 * geometry.stride for trim in range(geometry.cells // 2)
        )
        # Augmentation cuts the template's background from a crop of the search crop's size.
        valid_sides = [each for each in sides if each >= geometry.template_side]
        if side not in valid_sides:
            raise SettingError(f"sampling.search is {side}; expected one of {valid_sides}")
        return geometry.resize_search_crop(side)


SECTION_TYPES = {section.name: section.type for section in fields(Recipe)}


@dataclass(frozen=True)
class RunOptions(Settings):
    """Hardware options. They are not part of the recipe, and may change when a run resumes."""

    device: str = define_setting(
        "Training device; auto selects CUDA if available", "auto", choices=("cpu", "cuda", "auto")
    )
    precision: str = define_setting(
        "Floating-point type of the forward pass; auto is 16-bit on CUDA and float32 on a CPU",
        "auto",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    compile: bool = define_setting(
        "Fuse kernels with torch.compile, which adds minutes to start-up", False
    )
    threads: int = define_setting(
        "CPU threads in each process; 0 divides the cores among the processes", 0, (0, 1024)
    )
    checkpoint_seconds: float = define_setting(
        "Interval between checkpoints, in seconds", 60.0, (0, 10**6)
    )


def read_recipe(path: Path, overrides: Iterable[str] = ()) -> Recipe:
    """Reads a recipe file and the files that it extends. Raises DrciError.

    Args:
        overrides: Assignments such as `loss.drl_weight=0.5`, which take precedence over the files.
    """
    mapping = apply_overrides(_read_mapping(path, MAX_EXTENDS_DEPTH), overrides)
    try:
        return parse_recipe(mapping)
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from error


def apply_overrides(mapping: RecipeMapping, overrides: Iterable[str]) -> RecipeMapping:
    """Returns `mapping` with each SECTION.NAME=VALUE applied. Raises SettingError."""
    for override in overrides:
        key, equals, text = override.partition("=")
        section, dot, name = key.strip().partition(".")
        if not equals or not (dot or section == "data"):
            raise SettingError(f"invalid override '{override}'; expected SECTION.NAME=VALUE")
        value = _parse_yaml_text(text, f"'{override}'")
        mapping = _merge_mappings(mapping, {section: {name: value} if dot else value})
    return mapping


def parse_recipe(mapping: Mapping[str, Any]) -> Recipe:
    """Validates `mapping`; the inverse of `dataclasses.asdict`. Raises SettingError."""
    sections = {}
    for name, values in mapping.items():
        if name not in SECTION_TYPES:
            raise SettingError(
                f"unknown section '{name}'; expected one of extends, {', '.join(SECTION_TYPES)}"
            )
        try:
            sections[name] = _parse_section(name, values)
        except SettingError as error:
            raise SettingError(f"in {name}, {error}") from error
    if not sections.get("data"):
        raise SettingError("data is missing or empty; expected `data: [{path: DIRECTORY}]`")
    return Recipe(**sections)


def _parse_section(name: str, values: Any) -> Any:
    if name == "data":
        if not isinstance(values, list):
            raise SettingError("expected a list of entries, each with a path and a weight")
        sources = tuple(DataSourceSettings.from_mapping(_parse_mapping(entry)) for entry in values)
        if not all(source.path for source in sources):
            raise SettingError("an entry has no path")
        return sources
    values = _parse_mapping({} if values is None else values)
    if name in MAX_VALUE_BY_SECTION:
        max_value = MAX_VALUE_BY_SECTION[name]
        for key, value in values.items():
            if type(value) not in (int, float) or not 0 <= value <= max_value:
                raise SettingError(
                    f"{key} must be a number from 0 to {max_value}, not {reprlib.repr(value)}"
                )
        return values
    settings_class = SECTION_TYPES[name]
    assert isinstance(settings_class, type)
    assert issubclass(settings_class, Settings)
    return settings_class.from_mapping(values)


def _parse_mapping(values: Any) -> RecipeMapping:
    if not isinstance(values, dict):
        raise SettingError(f"expected `name: value` lines, not {reprlib.repr(values)}")
    return {str(name): value for name, value in values.items()}


def _read_mapping(path: Path, remaining_depth: int) -> RecipeMapping:
    if not os.path.isfile(path):
        raise SettingError(f"the recipe {path} is not a file")
    mapping = _parse_yaml_text(read_text(path, MAX_RECIPE_BYTES), str(path))
    if not isinstance(mapping, dict):
        raise SettingError(f"{path} is not a recipe: expected sections such as `data:`")
    if "extends" not in mapping:
        return mapping
    base_path = mapping.pop("extends")
    if not isinstance(base_path, str):
        raise SettingError(
            f"{path}: extends must be the path of one recipe, not {reprlib.repr(base_path)}"
        )
    if not remaining_depth:
        raise SettingError(f"{path} extends itself, or more than {MAX_EXTENDS_DEPTH} recipes")
    return _merge_mappings(_read_mapping(path.parent / base_path, remaining_depth - 1), mapping)


def _parse_yaml_text(text: str, source_name: str) -> Any:
    try:
        return parse_yaml(text)
    except TextError as error:
        raise SettingError(f"{source_name} is not valid YAML: {error}") from error


def _merge_mappings(base: RecipeMapping, overrides: RecipeMapping) -> RecipeMapping:
    """Merges sections key by key. Any other value, such as the data list, is replaced."""
    return base | {
        name: base[name] | value
        if isinstance(value, dict) and isinstance(base.get(name), dict)
        else value
        for name, value in overrides.items()
    }
