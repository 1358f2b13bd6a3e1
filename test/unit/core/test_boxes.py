import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.core.boxes import Box, clip_box_to_image, parse_box, parse_point, validate_box
from drci_ros.core.errors import BoxError


@pytest.mark.parametrize(
    "text",
    ["10,20,30.5,40", "10, 20, 30.5, 40", " 10 20\t30.5 40 ", "10;20;30.5;40", "(10,20,30.5,40)"],
)
def test_parse_box_accepts_common_separators(text):
    assert parse_box(text) == (10, 20, 30.5, 40)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("1,2,3", "four numbers"),
        ("1,2,,3,4", "four numbers"),
        ("1,5;2,5;30;40", "four numbers"),
        ("x,y,w,h", "four numbers"),
        ("nan,2,3,4", "not finite"),
        ("0.41,0.27,0.1,0.05", "normalised coordinates; expected pixels"),
        ("0.5,0.5,1,1", "normalised coordinates; expected pixels"),
        ("100,100,0,0", "empty"),
        ("100,100,-20,20", "empty"),
    ],
)
def test_parse_box_reports_why_the_text_is_invalid(text, expected_message):
    with pytest.raises(BoxError, match=expected_message):
        parse_box(text)


def test_parse_point_rejects_normalised_coordinates():
    with pytest.raises(BoxError, match=r"0\.41,0\.27 .* normalised coordinates; expected pixels"):
        parse_point("0.41,0.27")
    assert list(map(parse_point, ["0,0", "1,1", "0.5,27"])) == [(0, 0), (1, 1), (0.5, 27)]


@pytest.mark.parametrize("values", ["1234", b"1234", (1, 2, 3, 10**400), None])
def test_validate_box_rejects_values_that_are_not_four_numbers(values):
    with pytest.raises(BoxError, match="four numbers"):
        validate_box(values)


def test_clip_box_to_image_removes_the_outside_part():
    assert clip_box_to_image(Box(-10, 470, 30, 30), (640, 480)) == (0, 470, 20, 10)


@given(st.tuples(*[st.floats(-1000, 1000) | st.floats()] * 4))
def test_any_box_is_rejected_or_clipped_to_the_image(values):
    try:
        x, y, w, h = clip_box_to_image(validate_box(values), (640, 480))
    except BoxError:
        return
    assert 0 <= x < x + w <= 640 + 1e-9
    assert 0 <= y < y + h <= 480 + 1e-9
