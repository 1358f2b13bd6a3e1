"""Writes videos and image directories for commands to read, and reads their CSV output."""

import csv

import cv2


def write_video(path, images):
    size = images[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, size)
    for image in images:
        writer.write(image)
    writer.release()
    return path


def write_images(directory, images):
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))
