"""Removes credentials from text that is logged, published or recorded.

A credential can be in any part of a URL, a pipeline or an option. These functions therefore keep
only the parts that cannot be one, and never search for a secret by its name.
"""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

REDACTED = "***"
PIPELINE_NAME = "GStreamer pipeline"
# A fragment of this length is recognised even if it is truncated, or joined to other text.
MIN_PARTIAL_MATCH_LENGTH = 6

_SCHEME_PATTERN = re.compile(r"[A-Za-z][\w+]*:/+")
_HOST_AND_PORT_PATTERN = re.compile(r"(?:[A-Za-z\d._-]*|\[[\da-fA-F:.]+\])(?::\d{1,5})?")
# Also matches a URL with a mistyped or missing scheme.
_URL_PATTERN = re.compile(r"\w:/|^[^:]*:.*@|^[^?]*\?.*=", re.DOTALL)
_PORT_AND_PATH_PATTERN = re.compile(r":\d+/")
# In a directory's name, the minutes or seconds would resemble a port.
_TIME_OF_DAY_PATTERN = re.compile(r"(?<![.\d])\d\d(?::[0-5]\d)+(?!\d)")
_FRAGMENT_PATTERN = re.compile(r"[^\W_]+|[^\w\s]{3,}")
# A URL, or text with escape sequences.
_ENCODED_WORD_PATTERN = re.compile(r":/|%[\dA-Fa-f]{2}|\\")


def is_stream_address(text: str) -> bool:
    """Whether `text` resembles a URL or a pipeline, and is not an existing path."""
    has_property = is_pipeline(text) and "=" in text
    has_port = _PORT_AND_PATH_PATTERN.search(_TIME_OF_DAY_PATTERN.sub("", text))
    return bool(has_property or has_port or _URL_PATTERN.search(text)) and not os.path.exists(text)


def is_pipeline(text: str) -> bool:
    return bool(re.search(r"\s!|!\s", text)) and not _SCHEME_PATTERN.match(text)


def redact_value(text: str) -> str:
    """Shows only whether `text` is empty."""
    return text and REDACTED


def redact_source(text: str) -> str:
    """Returns a URL's scheme, host and port, PIPELINE_NAME, or a path. Accepts any text."""
    text = text.strip()
    if os.path.exists(text):
        return text
    if scheme := _SCHEME_PATTERN.match(text):
        return scheme[0] + _extract_host_and_port(text[scheme.end() :])
    if is_pipeline(text):
        return PIPELINE_NAME
    if is_stream_address(text) or re.search(r"[@=]|^//", text):
        return REDACTED
    # A relative path in no existing directory may be a host name and a stream key.
    directory, separator, _ = text.partition("/")
    is_path = not separator or os.path.isdir(os.path.expanduser(directory + separator))
    return text if is_path else f"{directory}/{REDACTED}"


def redact_message(message: str, private_texts: Iterable[str]) -> str:
    """Replaces each word of another program's `message` that may derive from `private_texts`."""
    fragments = {
        fragment
        for text in private_texts
        for spelling in (text, unquote(text), text.replace("\\", ""))
        for fragment in _FRAGMENT_PATTERN.findall(spelling)
    }
    long_fragments = [item for item in fragments if len(item) >= MIN_PARTIAL_MATCH_LENGTH]

    def is_private(part: str) -> bool:
        return part in fragments or (
            len(part) >= MIN_PARTIAL_MATCH_LENGTH
            and any(part in fragment or fragment in part for fragment in long_fragments)
        )

    def redact_word(match: re.Match[str]) -> str:
        word = match[0]
        parts = _FRAGMENT_PATTERN.findall(word) + _FRAGMENT_PATTERN.findall(word.strip("\"'.,:"))
        return (
            REDACTED if _ENCODED_WORD_PATTERN.search(word) or any(map(is_private, parts)) else word
        )

    return re.sub(r"\S+", redact_word, message)


def _extract_host_and_port(url_without_scheme: str) -> str:
    authority = re.split(r"[/?#]", url_without_scheme)[0]
    host_and_port = authority.rpartition("@")[2]
    # With a later @, `authority` may be the start of a password that contains / ? or #.
    is_ambiguous = "@" in url_without_scheme[len(authority) :]
    is_valid = _HOST_AND_PORT_PATTERN.fullmatch(host_and_port)
    return host_and_port if is_valid and not is_ambiguous else REDACTED
