import numpy as np
import pytest

from drci_ros.core.errors import LabelError
from drci_ros.datasets.labels import read_boxes


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3.5,4\nnan,nan,nan,nan\n",
        "1 2  3.5 4\nNaN\n\n",
        "\ufeff1;2;3.5;4\r\n\r\n;;;\r\nNaN;NaN;NaN;NaN",
        "Flight 7\nX\tY\tW\tH\n1\t2\t3.5\t4\n0\t0\t0\t0\n",
        '"1","2","3.5","4",\n"nan","nan","nan","nan",\n',
        "1,2,4.5,2,4.5,6,1,6\n" + "nan," * 7 + "nan",
        "x1,y1,x2,y2,x3,y3,x4,y4\n2,2,4.5,3,3.5,6,1,5\nnan,nan,nan,nan",
        "x_min,y_min,x_max,y_max\n1,2,4.5,6\n0,0,0,0",
        "x0,y0,x1,y1\n1,2,4.5,6\n0,0,0,0",
        "cx,cy,w,h\n2.75,4,3.5,4\n0,0,0,0",
        "Top (px),Left (px),Height (px),Width (px)\n2,1,4,3.5\n-1,-1,-1,-1",
        "frame,x,y,w,h,score,found\n0,1,2,3.5,4,1,1\n1,nan,nan,nan,nan,0,0",
        "frame,x,y,w,h,score,found,time\n0,1,2,3.5,4,1,1,0\n1,nan,nan,nan,nan,0,0,0.04",
        "x,y,w,h,note\n1,2,3.5,4,half hidden\nnan,nan,nan,nan,",
        "1;2;3,5;4\nnan;nan;nan;nan",
        "1,0 2,0 3,5 4,0\nnan",
        '"1,0","2","3,5","4"\nnan',
        "Flight 7, 2026\n;X;Y;W;H\n;1,000;2,000;3,500;4,000\n;NA;NA;NA;NA",
        "frame,x,y,w,h,score,found\n0,1,2,3.5,4,1,TRUE\n1,5,5,5,5,0.1,FALSE",
        "0,1.000,2.000,3.500,4.000,1.0000,1\n1,,,,,,0",
        "0,1.000,2.000,3.500,4.000,1.0000,1,0.000000\n1,5.000,5.000,5.000,5.000,0.1000,0,0.04",
        "width,height,xmin,ymin,xmax,ymax\n640,480,1,2,4.5,6\n640,480,,,,",
        "x,y,w,h\n-,-,-,-\n1,2,3.5,4\nnan",
        "x y w h of the car\n1,2,3.5,4\nnan,nan,nan,nan",
    ],
)
def test_read_boxes_accepts_common_formats(tmp_path, text):
    (tmp_path / "labels").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(
        read_boxes(tmp_path / "labels").values, [[1, 2, 3.5, 4], [np.nan] * 4]
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("1,2,3,4\n1,2,3\n", "line 2"),
        ("", "no box"),
        ("id,frame,a,b,c,d\n1,1,2,3,4,5", "does not name a box"),
        ("0,1,2,3,4", "line 1: .* a header that names the columns"),
        ("1;2;3;4\n1,234;2;3;4", "line 2: .* ambiguous"),
        ("1,5;2;3;4\n1.234;2;3;4", "line 2: .* ambiguous"),
        ("1,1,2,3,4,5,1,1\n2,1,2,3,4,5,1,1\n3,1,2,3,4,5,1,1", "could be a polygon"),
    ],
)
def test_invalid_labels_error_names_line_or_cause(tmp_path, text, expected_message):
    (tmp_path / "labels").write_text(text)
    with pytest.raises(LabelError, match=expected_message):
        read_boxes(tmp_path / "labels")


@pytest.mark.parametrize("row", ['1,1,"1,000.5",2,3,4,1,1,1', "1;1;1.000,5;2;3;4;1;1;1"])
def test_thousands_separator_is_not_parsed_as_mot_column(tmp_path, row):
    (tmp_path / "gt.txt").write_text(row)
    assert read_boxes(tmp_path / "gt.txt").values.tolist() == [[1000.5, 2, 3, 4]]
