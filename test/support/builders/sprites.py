"""Renders textured squares on a noisy background."""

import cv2
import numpy as np


def build_sprite(seed, side=40):
    cells = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return cv2.resize(cells, (side, side))


def render_sprites(sprites, size=(640, 480), background="textured", seed=0):
    """`sprites` holds (pixels, top left corner) pairs. `seed` selects the sensor noise."""
    texture = np.random.default_rng(9).integers(70, 130, (size[1] // 8, size[0] // 8, 3), np.uint8)
    image = cv2.resize(texture if background == "textured" else 0 * texture + 100, size)
    image += np.random.default_rng(seed).integers(0, 3, image.shape, np.uint8)
    for pixels, (x, y) in sprites:
        image[y : y + len(pixels), x : x + len(pixels)] = pixels
    return image


def build_video(frames, **options):
    return [render_sprites(sprites, seed=index, **options) for index, sprites in enumerate(frames)]
