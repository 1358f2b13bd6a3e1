"""Augments labelled images to resemble drone video: small objects, shadows, distractors, JPEG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import scale_size

MIN_OBJECT_SIZE_PIXELS = 9
COMPOSITE_SIDE_PIXELS = 448


class ClickScene(NamedTuple):
    """A BGR image and the box of the object to click on."""

    pixels: ImageArray
    box: Box


class ObjectCutout(NamedTuple):
    """The pixels in an object's box, and the object's mask from 0 to 1."""

    pixels: ImageArray
    alpha: FloatArray


def compute_object_size(box: Box) -> float:
    """Returns the side of the square with the same diagonal, so a thin object fits its crop."""
    return math.hypot(box.w, box.h) / math.sqrt(2)


def extract_cutout(scene: ClickScene, polygons: Sequence[FloatArray]) -> ObjectCutout | None:
    """Returns the object inside `polygons`, or None if they enclose no pixel."""
    mask = np.zeros(scene.pixels.shape[:2], np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [np.round(polygon - 0.5).astype(np.int32)], (1,))
    x, y, width, height = cv2.boundingRect(mask)
    region = np.s_[y : y + height, x : x + width]
    return ObjectCutout(scene.pixels[region], mask[region].astype(np.float32)) if width else None


def compose_scene(
    target: ObjectCutout,
    distractors: Sequence[ObjectCutout],
    background: ImageArray,
    rng: np.random.Generator,
) -> ClickScene:
    """Pastes `target` at the centre of a crop of `background`, in front of `distractors`."""
    scale = math.exp(rng.uniform(-0.2, 1.2))
    x, y = rng.random(2) * background.shape[1::-1] * scale - COMPOSITE_SIDE_PIXELS / 2
    pixels = cv2.warpAffine(
        background,
        np.array([[scale, 0, -x], [0, scale, -y]]),
        (COMPOSITE_SIDE_PIXELS, COMPOSITE_SIDE_PIXELS),
        borderMode=cv2.BORDER_REFLECT,
    )
    long_side = math.exp(rng.uniform(math.log(24), math.log(110)))
    target = _resize_cutout(target, long_side)
    target_size = np.array(target.alpha.shape[::-1])
    placements = []
    for distractor in distractors:
        distractor = _resize_cutout(distractor, long_side * rng.uniform(0.7, 1.2))
        angle = rng.uniform(0, 2 * math.pi)
        direction = np.array([math.cos(angle), math.sin(angle)])
        mean_size = (target_size + distractor.alpha.shape[::-1]) / 2
        contact_distance = mean_size / np.abs(direction).max()
        offset = direction * contact_distance * rng.uniform(0.6, 1.8)
        placements.append((distractor, _compute_top_left(distractor, offset)))
    target_top_left = _compute_top_left(target, np.zeros(2))
    placements.append((target, target_top_left))
    if rng.random() < 0.5:
        _draw_shadows(pixels, placements, rng)
    for cutout, (left, top) in placements:
        height, width = cutout.alpha.shape
        region = pixels[top : top + height, left : left + width]
        region[:] = cv2.blendLinear(cutout.pixels, region, cutout.alpha, 1 - cutout.alpha)
    return ClickScene(pixels, Box(*target_top_left, *target_size.tolist()))


def pad_by_reflection(scene: ClickScene) -> ClickScene:
    """Pads a tightly framed image, whose borders would otherwise reveal the object's size."""
    (height, width), box = scene.pixels.shape[:2], scene.box
    border_distance = min(box.x, box.y, width - box.x - box.w, height - box.y - box.h)
    if border_distance < 2 or min(width, height) > 6 * compute_object_size(box):
        return scene
    margin = round(1.5 * compute_object_size(box))
    pixels = cv2.copyMakeBorder(scene.pixels, margin, margin, margin, margin, cv2.BORDER_REFLECT)
    return ClickScene(pixels, box._replace(x=box.x + margin, y=box.y + margin))


def augment_image(scene: ClickScene, rng: np.random.Generator) -> ClickScene:
    """Randomly transposes, flips, downscales and compresses the image, and jitters its colours."""
    pixels, box = scene
    if rng.random() < 0.1:
        pixels, box = cv2.transpose(pixels), Box(box.y, box.x, box.h, box.w)
    if rng.random() < 0.5:
        pixels, box = cv2.flip(pixels, 1), box._replace(x=pixels.shape[1] - box.x - box.w)
    if rng.random() < 0.5 and compute_object_size(box) > MIN_OBJECT_SIZE_PIXELS:
        scale = (MIN_OBJECT_SIZE_PIXELS / compute_object_size(box)) ** (rng.random() ** 1.5)
        height, width = pixels.shape[:2]
        size = scale_size((width, height), scale)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        box = box.scale_to_resolution((width, height), size)
        quality = int(rng.integers(45, 96))
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    gain = np.exp(rng.normal(0, 0.05, 3) + rng.normal(0, 0.15) - (rng.random() < 0.08))
    gamma_curve = np.linspace(0, 1, 256)[:, None, None] ** math.exp(rng.normal(0, 0.2))
    lookup_table = (255 * gamma_curve * gain).clip(0, 255).astype(np.uint8)
    return ClickScene(cv2.LUT(pixels, lookup_table), box)


def _resize_cutout(cutout: ObjectCutout, long_side: float) -> ObjectCutout:
    height, width = cutout.alpha.shape
    size = [max(round(side * long_side / max(width, height)), 2) for side in (width, height)]
    return ObjectCutout(
        *(cv2.resize(layer, size, interpolation=cv2.INTER_AREA) for layer in cutout)
    )


def _compute_top_left(cutout: ObjectCutout, centre_offset: FloatArray) -> tuple[int, int]:
    """Positions `cutout` at `centre_offset` from the composite's centre, clamped to its bounds."""
    max_position = COMPOSITE_SIDE_PIXELS - np.array(cutout.alpha.shape[::-1])
    left, top = (max_position / 2 + centre_offset).clip(0, max_position)
    return int(left), int(top)


def _draw_shadows(
    pixels: ImageArray,
    placements: Sequence[tuple[ObjectCutout, tuple[int, int]]],
    rng: np.random.Generator,
) -> None:
    """Darkens `pixels` in place with each cutout's cast shadow, for one light direction."""
    angle, length = rng.uniform(0, 2 * math.pi), rng.uniform(0.4, 1.4)
    cos, sin = math.cos(angle), math.sin(angle)
    projection = np.array([[cos, -sin * length], [sin, cos * length]])
    opacity = rng.uniform(0.35, 0.85)
    illumination = np.full(pixels.shape[:2], 255, np.uint8)
    for cutout, top_left in placements:
        ground_point = np.multiply(cutout.alpha.shape[::-1], (0.5, 0.9))
        matrix = np.column_stack([projection, top_left + ground_point - projection @ ground_point])
        silhouette = (255 - 255 * opacity * cutout.alpha).astype(np.uint8)
        shadow = cv2.warpAffine(silhouette, matrix, illumination.shape, borderValue=(255,))
        illumination = np.minimum(illumination, shadow)
    pixels[:] = cv2.multiply(pixels, cv2.cvtColor(illumination, cv2.COLOR_GRAY2BGR), scale=1 / 255)
