"""Parses untrusted YAML, with limits on nesting depth and alias expansion."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from drci_ros.core.errors import TextError

MAX_ALIAS_EXPANSION_BYTES = 2**20


def parse_yaml(text: str) -> Any:
    """Raises TextError. Its message gives only the cause; the caller adds the file name."""

    class SizeLimitedConstructor(SafeConstructor):
        def construct_document(self, node: Node) -> Any:
            _check_expanded_size(node, len(text) + MAX_ALIAS_EXPANSION_BYTES)
            return super().construct_document(node)

    # The C parser would overflow its stack on deep nesting.
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = SizeLimitedConstructor
    try:
        return parser.load(text)
    except RecursionError as error:
        raise TextError("the nesting depth exceeds Python's recursion limit") from error
    except Exception as error:  # Tags and escapes call built-in conversions, which raise any type.
        raise TextError(str(error)) from error


def compose_yaml(text: str) -> list[Node]:
    """Returns the node tree of each document, in which scalars are text and have line numbers.

    Raises:
        TextError: Its message has no excerpt of `text`, which may contain a password.
    """
    try:
        documents = list(YAML(typ="safe", pure=True).compose_all(text))
        for document in documents:
            _check_expanded_size(document, len(text) + MAX_ALIAS_EXPANSION_BYTES)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise TextError(f"not valid YAML{position}; check its indentation and quotes") from None
    return documents


def _check_expanded_size(root: Node, max_size: int) -> None:
    """Counts characters and entries with every alias expanded. Raises ValueError."""
    stack, size = [root], 0
    while stack:
        node = stack.pop()
        size += len(node.value)
        if size > max_size:
            raise ValueError(
                f"its aliases add more than the limit of {MAX_ALIAS_EXPANSION_BYTES >> 20} MiB"
            )
        if isinstance(node, SequenceNode):
            stack += node.value
        elif isinstance(node, MappingNode):
            stack += (child for pair in node.value for child in pair)
