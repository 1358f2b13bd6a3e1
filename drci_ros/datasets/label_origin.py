"""Recognises labels that this package's tracker wrote, and that nobody has replaced."""

import re
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

ARCHIVE_FILENAME = "model-labelled.zip"
NOTICE_FILENAME = "MODEL-LABELLED.txt"
# The title line of `drci track --labels`, or the header of that command's CSV file.
HEADER_PATTERN = re.compile(rb"model-labelled|score\W+found", re.IGNORECASE)


def is_model_labelled(label_path: Path) -> bool:
    if label_path.suffix.lower() not in (".txt", ".csv") or not label_path.is_file():
        return False
    with label_path.open("rb") as file:
        if HEADER_PATTERN.search(file.read(256)):
            return True
    if label_path.name != "gt.txt":
        return False
    # The archive of `drci to-clip` has the labels as they were written.
    clip_directory = label_path.absolute().parent.parent
    try:
        with ZipFile(clip_directory / ARCHIVE_FILENAME) as archive:
            original_checksum = archive.getinfo("gt/gt.txt").CRC
    except (OSError, BadZipFile, KeyError):
        return (clip_directory / NOTICE_FILENAME).exists()
    return zlib.crc32(label_path.read_bytes().replace(b"\r\n", b"\n")) == original_checksum
