"""Exceptions that user input can cause. Their messages are shown to the user unmodified."""

from drci_ros.core.faults import FaultCode


class DrciError(Exception):
    """Base class of every exception that invalid input raises.

    Attributes:
        code: The cause. Set it on any error that is caught and reported as a throttled warning.
    """

    def __init__(self, *args: object, code: FaultCode = FaultCode.UNCLASSIFIED) -> None:
        super().__init__(*args)
        self.code = code


class BagError(DrciError, ValueError):
    """A bag is unreadable, or lacks the requested data."""


class BoxError(DrciError, ValueError):
    """A box or a point is invalid as a target selection."""


class CameraModelError(DrciError, ValueError):
    """The camera calibration cannot convert a pixel to a direction."""


class DeviceError(DrciError, RuntimeError):
    """The requested compute device is unavailable."""


class ImageError(DrciError, ValueError):
    """An image, a video or an image directory is unreadable."""


class LabelError(DrciError, ValueError):
    """Ground truth is unreadable, or does not match its frames."""


class LinkError(DrciError, OSError):
    """A MAVLink address or signing key is unusable."""


class ModelError(DrciError, ValueError):
    """A model or checkpoint is missing, corrupt, or of an unsupported format or version."""


class OutputError(DrciError, OSError):
    """An output file or directory cannot be written."""


class SettingError(DrciError, ValueError):
    """A setting has the wrong type or is out of range."""


class TextError(DrciError, ValueError):
    """A text file is too large, or is not valid UTF-8 or YAML."""


class TrainingError(DrciError, RuntimeError):
    """A training run cannot start or continue."""
