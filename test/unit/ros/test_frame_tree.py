import math
from graphlib import TopologicalSorter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros.core.rotations import convert_euler_to_quaternion
from drci_ros.ros.frame_tree import OWNERSHIP_TIMEOUT_SECONDS, FrameTree
from drci_ros.ros.transforms import Pose, Transform

POSE = Pose((1.0, 2.0, 3.0), convert_euler_to_quaternion(0.3, 0.2, 0.1))
OTHER_POSE = Pose((0.1, 0.0, -0.2), convert_euler_to_quaternion(-1.5, 0, -1.5))
OWN_EDGES = "enu>base_link base_link>level_heading level_heading>optical"
FRAME_IDS = st.sampled_from(["map", "odom", "enu", "base_link", "level_heading", "link", "optical"])


def parse_edges(text, pose=POSE):
    return [Transform(0, *edge.split(">"), pose) for edge in text.split()]


def select_edges(tree, now=0.0):
    transforms = tree.select_transforms(parse_edges(OWN_EDGES), now)
    return {f"{parent}>{child}": pose for _, parent, child, pose in transforms}


def create_tree(static="", dynamic=""):
    tree = FrameTree()
    for text, is_static in ((static, True), (dynamic, False)):
        for transform in parse_edges(text, OTHER_POSE):
            tree.add_external_transform(transform, is_static, 0.0)
    return tree


@pytest.mark.parametrize(
    ("static", "dynamic", "expected"),
    [
        ("", "", "map>enu enu>base_link level_heading>optical"),
        # MAVROS without and with tf.send.
        ("map>map_ned base_link>base_link_frd", "", "map>enu enu>base_link level_heading>optical"),
        ("map>map_ned", "map>base_link", "base_link>enu level_heading>optical"),
        ("odom>base_link", "", "base_link>enu level_heading>optical"),
        ("", "enu>base_link", "level_heading>optical"),
        ("map>enu", "", "enu>base_link level_heading>optical"),
        # robot_state_publisher, with a fixed camera, with a gimbal, and with another root.
        ("base_link>link link>optical", "", "map>enu enu>base_link"),
        ("link>optical", "base_link>link", "map>enu enu>base_link"),
        ("footprint>base_link", "", "map>enu enu>footprint level_heading>optical"),
        # A camera's driver, and a gimbal's driver.
        ("link>sensor sensor>optical", "", "map>enu enu>base_link level_heading>link"),
        ("", "link>optical", "map>enu enu>base_link"),
    ],
)
def test_only_frames_without_an_owner_are_published(static, dynamic, expected):
    assert set(select_edges(create_tree(static, dynamic))) == {
        "base_link>level_heading",
        *expected.split(),
    }


def test_indirect_connections_give_the_same_poses():
    edges = select_edges(create_tree("link>sensor sensor>optical", "map>base_link"))
    for pose in (
        edges["level_heading>link"].compose(OTHER_POSE).compose(OTHER_POSE),
        edges["base_link>enu"].invert(),
    ):
        assert np.hstack(pose) == pytest.approx(np.hstack(POSE))


@settings(max_examples=300)
@given(st.lists(st.tuples(FRAME_IDS, st.booleans()), unique_by=lambda item: item[0]), st.data())
def test_any_external_tree_stays_a_tree(frames, data):
    tree, parents = FrameTree(), {}
    for index, (child, is_static) in enumerate(frames):
        if parent := data.draw(st.sampled_from([None, *(frame for frame, _ in frames[:index])])):
            parents[child] = [parent]
            tree.add_external_transform(Transform(0, parent, child, POSE), is_static, 0)
    for _, parent, child, _ in tree.select_transforms(parse_edges(OWN_EDGES), 0):
        assert child not in parents
        parents[child] = [parent]
    TopologicalSorter(parents).prepare()


def test_external_cycle_and_invalid_transform_are_tolerated():
    tree = create_tree("optical>link link>optical")
    tree.add_external_transform(Transform(0, "odom", "base_link", Pose((math.nan, 0, 0))), True, 0)
    assert set(select_edges(tree)) == {"map>enu", "enu>base_link", "base_link>level_heading"}


def test_only_a_dynamic_owner_expires():
    tree = create_tree("base_link>optical", "map>base_link")
    assert "enu>base_link" not in select_edges(tree, OWNERSHIP_TIMEOUT_SECONDS - 0.1)
    edges = select_edges(tree, OWNERSHIP_TIMEOUT_SECONDS)
    assert set(edges) == {"map>enu", "enu>base_link", "base_link>level_heading"}


def test_competing_nodes_do_not_collide_at_the_start_or_after_an_outage():
    trees, publisher_indices = [FrameTree(0), FrameTree(1)], set()
    for now in (*np.arange(0, 3, 0.1), *np.arange(30, 33, 0.1)):
        outputs = [tree.select_transforms(parse_edges(OWN_EDGES), now) for tree in trees]
        for index, transforms in enumerate(outputs):
            for transform in transforms:
                publisher_indices.add(index)
                trees[1 - index].add_external_transform(transform, False, now)
        assert len(outputs[0]) == 4
    assert publisher_indices == {0}
