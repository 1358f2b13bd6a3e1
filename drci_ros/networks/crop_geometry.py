"""The sizes of a network's input crops and of its output grid. This module imports no torch."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.settings import Settings, define_setting

LengthT = TypeVar("LengthT", float, FloatArray)


@dataclass(frozen=True)
class CropGeometry(Settings):
    """The contract between a network and the code that extracts its crops."""

    template_side: int = define_setting("Side of the template crop in pixels", limits=(16, 1024))
    search_side: int = define_setting("Side of the search crop in pixels", limits=(16, 1024))
    cells: int = define_setting("Number of cells on each side of the output grid", limits=(1, 128))
    stride: int = define_setting("Distance between cells in crop pixels", limits=(1, 64))
    context: float = define_setting(
        "Side of the template's region in the image, as a multiple of the box's size",
        limits=(1, 8),
    )
    trim: int = define_setting(
        "Number of cells that the smallest search crop omits at each edge", limits=(0, 8)
    )
    margin: float = define_setting(
        "Fraction of width plus height added to each side; the box's size is their geometric mean",
        0.0,
        (0, 2),
    )
    mean_padding: bool = define_setting(
        "Whether crops are padded with the first frame's mean colour instead of gray", False
    )

    def compute_sampling_step(self, w: LengthT, h: LengthT) -> LengthT:
        """Returns the image pixels per crop pixel for a `w` x `h` box, in both types of crop."""
        margin = self.margin * (w + h)
        size: LengthT = ((w + margin) * (h + margin)) ** 0.5
        step: LengthT = size * self.context / self.template_side
        return step

    def get_narrow_geometry(self) -> "CropGeometry":
        """Returns the search geometry without the outermost cells, if `trim` allows that."""
        return self.resize_search_crop(self.search_side - 2 * min(self.trim, 1) * self.stride)

    def resize_search_crop(self, side: int) -> "CropGeometry":
        """Returns the geometry of the central `side` x `side` pixels of the search crop."""
        cells = self.cells - (self.search_side - side) // self.stride
        return replace(self, search_side=side, cells=cells, trim=0)

    def get_search_geometries(self) -> dict[int, "CropGeometry"]:
        """Returns the geometry of each search crop, keyed by `search_side` in ascending order."""
        sides = [self.search_side - 2 * trim * self.stride for trim in range(self.trim, -1, -1)]
        return {side: self.resize_search_crop(side) for side in sides}

    def compute_cell_centres(self) -> FloatArray:
        """Returns each cell's offset from the search crop's centre, as the rows x and y."""
        axis = (np.arange(self.cells, dtype=np.float32) - (self.cells - 1) / 2) * self.stride
        return np.stack(np.meshgrid(axis, axis)).reshape(2, -1)


def create_blank_crop(side: int) -> ImageArray:
    return np.full((side, side, 4), 255, np.uint8)
