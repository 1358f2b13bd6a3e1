"""Hypothesis strategies that apply small mutations to a valid input."""

import copy
import re

from hypothesis import strategies as st

EDGE_CASE_TOKENS = [
    *["nan", "-inf", "1e39", "1e999", "9" * 30, "-1", "0", "", "\0", "٣", "2024-13-45", "null"],
    *[",", ";", "\t", "\n", '"', "[", "}", ": ", "- ", "? ", "&a ", "*a", "<<: ", "x,y,w,h\n"],
    *["!!bool ", "!!int ", "!!set ", "!!python/object ", "\n%YAML 1.9\n---\n", '"\\U99999999"'],
]
EDGE_CASE_VALUES = [
    *[None, True, -1, 0, 7, 1.5, 10**400, float("nan"), float("inf")],
    *["", "x", "\0", "x" * 300, [], ["x"], [[]], {}, {"x": 1}],
]


@st.composite
def mutate_text(draw, text):
    """Inserts or replaces one or two tokens."""
    tokens = re.findall(r"[\w.]+|.|\n", text)
    for _ in range(draw(st.integers(1, 2))):
        index = draw(st.sampled_from(range(len(tokens))))
        tokens[index : index + draw(st.integers(0, 1))] = [draw(st.sampled_from(EDGE_CASE_TOKENS))]
    return "".join(tokens)


@st.composite
def mutate_bytes(draw, data):
    """Replaces up to four bytes with up to four others."""
    offset = draw(st.sampled_from(range(len(data))))
    return data[:offset] + draw(st.binary(max_size=4)) + data[offset + draw(st.integers(0, 4)) :]


@st.composite
def mutate_json(draw, document):
    """Replaces one value, at any depth, in a copy of parsed JSON."""
    document = node = copy.deepcopy(document)
    while True:
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 3))):
            node[key] = draw(st.sampled_from(EDGE_CASE_VALUES))
            return document
        node = node[key]
