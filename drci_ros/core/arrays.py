"""Type aliases for the NumPy arrays in module interfaces."""

from typing import Any

from numpy.typing import NDArray

ImageArray = NDArray[Any]
"""Shape (rows, columns) or (rows, columns, channels). 8-bit BGR unless documented otherwise."""

FloatArray = NDArray[Any]

IntegerArray = NDArray[Any]
"""Indices, counts or a boolean mask."""
