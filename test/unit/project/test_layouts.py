"""The RViz and Foxglove layouts must name our topics and frames, with types that they can show."""

import json
import re

import yaml

from drci_ros.ros import topics

MESSAGE_TYPES = {
    topic.name.lstrip("/"): topic.message_type
    for topic in vars(topics).values()
    if isinstance(topic, topics.TopicSpec)
}
RVIZ_DISPLAY_TYPES = {
    "Grid": None,
    "TF": None,
    "PoseWithCovariance": topics.POSE_ESTIMATE_TYPE,
    "Image": topics.COMPRESSED_IMAGE_TYPE,
}
FOXGLOVE_PANEL_TYPES = {
    "Image": topics.COMPRESSED_IMAGE_TYPE,
    "3D": topics.POSE_ESTIMATE_TYPE,
    "map": topics.NAV_SAT_FIX_TYPE,
    "DiagnosticSummary": topics.DIAGNOSTIC_ARRAY_TYPE,
    "StateTransitions": topics.STRING_TYPE,
    "Plot": topics.DETECTION_TYPE,
}


def list_panel_ids(layout):
    if isinstance(layout, str):
        return [layout]
    assert layout["direction"] in ("row", "column")
    return list_panel_ids(layout["first"]) + list_panel_ids(layout["second"])


def test_rviz_layout(repository_root):
    config = yaml.safe_load((repository_root / "config/drci.rviz").read_text())
    manager = config["Visualization Manager"]
    assert manager["Global Options"]["Fixed Frame"] == topics.LOCAL_FRAME_ID
    assert manager["Views"]["Current"]["Target Frame"] == topics.BODY_FRAME_ID
    assert {
        display["Class"].removeprefix("rviz_default_plugins/"): (
            MESSAGE_TYPES[display["Topic"]["Value"]] if "Topic" in display else None
        )
        for display in manager["Displays"]
    } == RVIZ_DISPLAY_TYPES


def test_foxglove_layout(repository_root):
    config = json.loads((repository_root / "config/foxglove_layout.json").read_text())
    assert sorted(list_panel_ids(config["layout"])) == sorted(config["configById"])
    assert config["configById"]["3D!frames"]["followTf"] == topics.LOCAL_FRAME_ID
    for panel_id, panel in config["configById"].items():
        topic_names = re.findall(r'"/([\w/]+)', json.dumps(panel))
        expected_type = FOXGLOVE_PANEL_TYPES[panel_id.partition("!")[0]]
        assert {MESSAGE_TYPES[name] for name in topic_names} == {expected_type}
