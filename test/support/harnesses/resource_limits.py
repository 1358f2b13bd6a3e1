"""Runs a file reader under memory and file size limits, and prints the DrciError that it raises.

resource_limits.py MODULE:READER PATH
"""

import pkgutil
import resource
import sys
from contextlib import closing
from pathlib import Path

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.core.errors import DrciError
from drci_ros.images.video import open_frame_source

AVAILABLE_MEMORY_BYTES = 256 * 2**20
# Simulates a nearly full disk.
MAX_FILE_BYTES = 2**24


def read_bag(path):
    with closing(BagReader([path])) as bag:
        for record in bag.read_records({topic.name for topic in bag.message_counts}):
            deserialise_record(record)
        print(*bag.damage_warnings)


def read_image_directory(path):
    list(open_frame_source(path.parent))


def main(reader_name, path):
    reader = pkgutil.resolve_name(reader_name)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + AVAILABLE_MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES,) * 2)
    try:
        reader(Path(path))
    except DrciError as error:
        print(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
