"""Small labelled videos of a textured object on a static background, and recipes for them."""

import cv2
import numpy as np
import yaml
from support.builders.files import write_video

WIDTH, HEIGHT = 160, 128
SINGLE_THREAD_OPTIONS = ("--device", "cpu", "--threads", "1")
TINY_FAST_SHAPE = {"search": 96, "rounds": 1}
TINY_PAPER_SHAPE = {
    **{f"conv{layer}": 6 for layer in range(1, 6)},
    **{f"{branch}{layer}": 5 for branch in ("cls", "reg") for layer in range(1, 4)},
    "neck": 4,
}


def create_synthetic_clip(seed, frame_count=24):
    """Returns the images and the boxes."""
    rng = np.random.default_rng(seed)
    background = cv2.resize(rng.integers(60, 190, (6, 8, 3), np.uint8), (WIDTH, HEIGHT))
    # Without this fine texture, the camera motion estimate alone would follow the object.
    noise = rng.integers(0, 60, (HEIGHT // 3, WIDTH // 3), np.uint8)
    background += cv2.resize(noise, (WIDTH, HEIGHT))[..., None]
    w, h = rng.integers(18, 30, 2).tolist()
    texture = rng.integers(0, 256, (3, 3, 3), np.uint8)
    texture = cv2.resize(texture, (w, h), interpolation=cv2.INTER_NEAREST)
    phases = rng.uniform(0, 6, 2) + np.arange(frame_count)[:, None] * (0.09, 0.12)
    corners = ((66, 50) + np.sin(phases) * (45, 32)).astype(int)
    images = [background.copy() for _ in corners]
    for image, (x, y) in zip(images, corners, strict=True):
        image[y : y + h, x : x + w] = texture
    return images, np.array([(x, y, w, h) for x, y in corners], float)


def format_rows(rows, separator=","):
    return "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in rows)


def write_synthetic_dataset(directory, clip_count, frame_count=24):
    for seed in range(clip_count):
        images, boxes = create_synthetic_clip(seed, frame_count)
        clip_directory = directory / f"clip{seed}"
        clip_directory.mkdir(parents=True)
        write_video(clip_directory / "video.mp4", images)
        (clip_directory / "groundtruth.txt").write_text(format_rows(boxes))
    return directory


def write_recipe(path, data, **sections):
    """Writes a recipe for a few steps on a tiny network. `sections` replace the defaults."""
    recipe = {
        "data": [{"path": str(data)}],
        "shape": TINY_FAST_SHAPE,
        "optimisation": {"pairs": 16, "batch": 8},
        "validation": {"videos": 0},
    }
    path.write_text(yaml.safe_dump(recipe | sections))
    return path
