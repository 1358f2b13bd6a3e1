"""Parses the JSON label formats, and reports their structural errors."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drci_ros.core.errors import DrciError, LabelError
from drci_ros.core.files import read_text

# What indexing and converting a parsed value of the wrong structure can raise.
SCHEMA_ERRORS = (AttributeError, LookupError, ArithmeticError, TypeError, ValueError)


def read_json(
    path: Path, max_bytes: int, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """Raises DrciError."""
    text = read_text(path, max_bytes)
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise LabelError(f"{path}, line {error.lineno}: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise LabelError(f"{path} is not COCO JSON or Label Studio JSON: {error}") from error
    except MemoryError as error:
        raise LabelError(f"{path} does not fit in memory; split it into several files") from error


@contextmanager
def report_schema_errors(location: str) -> Iterator[None]:
    """Converts SCHEMA_ERRORS to a LabelError whose message starts with `location`."""
    try:
        yield
    except DrciError:
        raise
    except SCHEMA_ERRORS as error:
        raise LabelError(f"{location}: {describe_schema_error(error)}") from error


def describe_schema_error(error: Exception) -> str:
    return f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
