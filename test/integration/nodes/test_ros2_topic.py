"""Selects a target with the real `ros2 topic pub` and the commands of docs/node.md."""

import re
import shlex
import sys

import cv2
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from support.builders.ros_messages import build_image

pytestmark = pytest.mark.colcon

# The `ros2` executable itself is missing from the wheel that CI uses.
PUBLISH_SCRIPT = """
import argparse
from ros2topic.verb.pub import PubVerb

parser, verb = argparse.ArgumentParser(), PubVerb()
verb.add_arguments(parser, "ros2 topic pub")
raise SystemExit(verb.main(args=parser.parse_args()))
"""


def test_each_documented_command_gets_one_result(harness, repository_root, scene_images):
    page = (repository_root / "docs/node.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^ros2 topic pub (.*)", page, re.MULTILINE)
    harness.subscribe_to_topic(DiagnosticArray, "drci_tracker/selection_result")
    harness.start_tracker("-p", "image_timeout:=600.0")
    image = build_image(cv2.resize(scene_images[0], (800, 600)), 0, "mono8")
    harness.process_image(harness.create_camera(), image)
    results = harness.received["selection_result"]
    for count, command in enumerate(commands, start=1):
        arguments = shlex.split(command.replace(" /drci_", f" {harness.namespace}/drci_"))
        harness.spawn_other_process([sys.executable, "-c", PUBLISH_SCRIPT, *arguments])
        harness.wait_until(lambda count=count: len(results) == count)
    pairs = [pair for result in results for pair in result.status[0].values]
    assert [pair.value for pair in pairs if pair.key == "track_id"] == ["1", "2"]
