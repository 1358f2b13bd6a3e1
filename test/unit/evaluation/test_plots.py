from xml.etree import ElementTree

import matplotlib
import numpy as np

from drci_ros.evaluation.report.plots import MAX_LINE_POINT_COUNT, open_timeline


def render_timeline(name, ys):
    xs = np.arange(len(ys))
    with open_timeline(name, "Frame", xs) as builder:
        builder.add_line(name, "#0072b2", xs, ys)
        return builder.render_plot().svg


def find_path_data(svg, tooltip):
    (path,) = ElementTree.fromstring(svg).findall(f".//{{*}}g[{{*}}title='{tooltip}']/{{*}}path")
    return path.get("d").split()


def test_svg_is_reproducible_and_ignores_user_settings():
    ys = np.linspace(0, 1, 5)
    expected = render_timeline("score", ys)
    with matplotlib.rc_context({"text.usetex": True, "axes.linewidth": 9}):
        assert render_timeline("score", ys) == expected


def test_names_are_escaped():
    name = '"><script>$\\unknown$ 目标'
    root = ElementTree.fromstring(render_timeline(name, np.ones(3)))
    assert root.get("aria-label") == root.find(".//{*}title").text == name


def test_downsampling_keeps_a_single_frame_minimum():
    ys = np.ones(20_000)
    ys[12_345] = 0
    y_coordinates = find_path_data(render_timeline("IoU", ys), "IoU")[2::3]
    assert len(y_coordinates) == MAX_LINE_POINT_COUNT
    assert len(set(y_coordinates)) == 2


def test_line_is_interrupted_at_nan_and_keeps_isolated_points():
    svg = render_timeline("IoU", np.array([1, 1, np.nan, 0.5, np.nan]))
    assert find_path_data(svg, "IoU")[::3] == ["M", "L", "M", "L"]
