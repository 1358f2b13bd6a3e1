"""A known change of the field of view, as a transformation of the image."""

from typing import NamedTuple

from drci_ros.core.boxes import Box

IMAGE_CENTRE = (0.5, 0.5)
MIN_ZOOMED_SIDE_PIXELS = 1.0


class Zoom(NamedTuple):
    """A magnification about the principal point.

    Attributes:
        factor: The new focal length divided by the previous one.
        principal_point: As fractions of the image's width and height.
    """

    factor: float
    principal_point: tuple[float, float] = IMAGE_CENTRE

    def get_origin(self, image_size: tuple[int, int]) -> tuple[float, float]:
        """Returns the principal point in pixels."""
        return self.principal_point[0] * image_size[0], self.principal_point[1] * image_size[1]

    def transform_box(self, box: Box, image_size: tuple[int, int]) -> Box:
        """The result may be outside the image."""
        (origin_x, origin_y), (x, y), factor = self.get_origin(image_size), box.centre, self.factor
        w, h = (max(side * factor, MIN_ZOOMED_SIDE_PIXELS) for side in box[2:])
        return Box.from_centre(
            origin_x + (x - origin_x) * factor, origin_y + (y - origin_y) * factor, w, h
        )


NO_ZOOM = Zoom(1.0)
