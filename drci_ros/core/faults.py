"""Faults as values. Branch on `Fault.code`, never on the text; None means no fault."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto


class FaultCode(Enum):
    """One member for each distinct cause. The values are arbitrary and are never stored."""

    # The default for a DrciError that is raised without a code.
    UNCLASSIFIED = auto()

    # Images and live sources
    BAYER_IMAGE_TOO_SMALL = auto()
    COMPRESSED_DATA_CORRUPT = auto()
    COMPRESSED_HEADER_INVALID = auto()
    COMPRESSED_IMAGE_EMPTY = auto()
    COMPRESSED_IMAGE_TOO_LARGE = auto()
    CV_BRIDGE_CONVERSION_FAILED = auto()
    CV_BRIDGE_UNAVAILABLE = auto()
    DECODER_CRASHED = auto()
    DECODER_START_FAILED = auto()
    IMAGE_DIMENSION_ODD = auto()
    IMAGE_DTYPE_UNSUPPORTED = auto()
    IMAGE_EMPTY = auto()
    IMAGE_ENCODING_UNKNOWN = auto()
    IMAGE_IS_DEPTH_MAP = auto()
    IMAGE_MESSAGE_CORRUPT = auto()
    IMAGE_NOT_ARRAY = auto()
    IMAGE_SHAPE_UNSUPPORTED = auto()
    IMAGE_SINGLE_PIXEL = auto()
    IMAGE_STEP_TOO_SMALL = auto()
    IMAGE_TIMEOUT = auto()
    IMAGE_TOO_LARGE = auto()
    IMAGE_TOPIC_TYPE_MISMATCH = auto()
    IMAGE_TRUNCATED = auto()
    NO_IMAGE_PUBLISHER = auto()
    SOURCE_ENDED = auto()
    SOURCE_FRAMES_LATE = auto()
    SOURCE_FRAME_PENDING = auto()
    SOURCE_OPEN_FAILED = auto()
    SOURCE_TIMEOUT = auto()
    VIDEO_CODEC_UNSUPPORTED = auto()
    VIDEO_KEYFRAME_PENDING = auto()
    VIDEO_PACKET_CORRUPT = auto()

    # Target selection and the tracking pipeline
    BOX_EMPTY = auto()
    BOX_OUTSIDE_IMAGE = auto()
    BOX_TOO_SMALL = auto()
    CANDIDATE_INVALID = auto()
    CANDIDATE_STAMP_NOT_IN_HISTORY = auto()
    COORDINATES_MALFORMED = auto()
    COORDINATES_NOT_FINITE = auto()
    IMAGE_STAMP_DECREASED = auto()
    IMAGE_STAMP_REPEATED = auto()
    IMAGE_STAMP_ZERO = auto()
    MODEL_LOAD_FAILED = auto()
    POINT_OUTSIDE_IMAGE = auto()
    RESOLUTION_CHANGED = auto()
    SELECTION_REPLACED = auto()
    SELECTION_STAMP_IN_FUTURE = auto()
    SELECTION_STAMP_NOT_IN_HISTORY = auto()
    TOO_MANY_CANDIDATES = auto()

    # Camera model
    ASPECT_RATIO_MISMATCH = auto()
    CALIBRATION_SIZE_MISMATCH = auto()
    CAMERA_UNCALIBRATED = auto()
    DISTORTION_MODEL_UNSUPPORTED = auto()
    DISTORTION_NOT_INVERTIBLE = auto()
    NO_CAMERA_INFO = auto()

    # Gimbal and follow control
    BEARING_NOT_NORMALISED = auto()
    BEARING_STAMP_OUT_OF_RANGE = auto()
    BELOW_MIN_HEIGHT = auto()
    CLOCK_JUMPED = auto()
    CONTROL_LOOP_STALLED = auto()
    DETECTION_TIMEOUT = auto()
    DISABLED_BY_RC_SWITCH = auto()
    DISABLED_BY_SERVICE = auto()
    GIMBAL_ATTITUDE_TIMEOUT = auto()
    GIMBAL_AT_LIMIT = auto()
    GIMBAL_UNWINDING = auto()
    LENS_ZOOMING = auto()
    MODE_SWITCH_PENDING = auto()
    MODE_SWITCH_TIMEOUT = auto()
    NODE_SHUTDOWN = auto()
    NOT_AIRBORNE = auto()
    NOT_ENABLED = auto()
    NO_BEARINGS = auto()
    NO_GIMBAL_ATTITUDE = auto()
    NO_TARGET = auto()
    NO_USABLE_BOX = auto()
    NO_VEHICLE_STATE = auto()
    POSITION_RESET = auto()
    RANGE_ESTIMATES_INCONSISTENT = auto()
    TARGET_AT_IMAGE_EDGE = auto()
    TARGET_CHANGED = auto()
    TARGET_POSITION_JUMPED = auto()
    TARGET_TOO_NEAR = auto()
    TELEMETRY_TIMEOUT = auto()
    TOO_FEW_DETECTIONS = auto()
    TRACKING_STOPPED = auto()
    TRAVEL_LIMIT_REACHED = auto()
    UNSUPPORTED_VEHICLE = auto()
    VIDEO_FROZEN = auto()
    VIEW_ANGLE_TOO_SHALLOW = auto()
    VIEW_ANGLE_TOO_STEEP = auto()
    WRONG_FLIGHT_MODE = auto()
    ZOOM_UNKNOWN = auto()

    # MAVLink and MAVROS
    AUTOPILOT_TIMEOUT = auto()
    COMMAND_EXPIRED = auto()
    COMMAND_INVALID = auto()
    COMMAND_NOT_FINITE = auto()
    COMMAND_STAMP_IN_FUTURE = auto()
    COMMAND_TIMEOUT = auto()
    COMPONENT_ID_CONFLICT = auto()
    DUPLICATE_STATE_PUBLISHER = auto()
    FOLLOW_STOPPED = auto()
    GIMBAL_CONTROL_DENIED = auto()
    GIMBAL_OWNED_BY_OTHER = auto()
    GIMBAL_RATES_INVALID = auto()
    GIMBAL_RC_OVERRIDE = auto()
    GIMBAL_RETRACTED = auto()
    LANDED_STATE_UNKNOWN = auto()
    LINK_CLOSED = auto()
    LINK_IO_ERROR = auto()
    LINK_NOT_OPENED = auto()
    MOUNT_UNKNOWN = auto()
    MOUNT_UNSUPPORTED = auto()
    MULTIPLE_CAMERAS = auto()
    MULTIPLE_VEHICLES = auto()
    NO_SETPOINT_SUBSCRIBER = auto()
    PARAMETER_READ_FAILED = auto()
    PARAMETER_UNSAFE = auto()
    PILOT_COMMAND_RECEIVED = auto()
    PILOT_STICKS_MOVED = auto()
    PREFLIGHT_PENDING = auto()
    PREFLIGHT_WARNINGS = auto()
    PROCESS_OVERLOADED = auto()
    QUATERNION_NOT_NORMALISED = auto()
    SELECTION_EXPIRED = auto()
    SIGNATURE_INVALID = auto()
    SIMULATED_DATA = auto()
    TELEMETRY_STALE = auto()
    TELEMETRY_TOO_SLOW = auto()
    TRACKER_HAS_NO_IMAGES = auto()
    TRACKER_NOT_RUNNING = auto()
    TRACKER_STOP_FAILED = auto()
    VEHICLE_HEADING_UNKNOWN = auto()
    VELOCITY_INVALID = auto()
    VELOCITY_LIMITED = auto()
    VELOCITY_REJECTED = auto()

    # Recording and bags
    BAG_METADATA_UNREADABLE = auto()
    BAG_NOT_CLOSED = auto()
    DETECTION_MESSAGE_CORRUPT = auto()
    DISK_WRITE_FAILED = auto()
    MULTIPLE_TARGETS = auto()
    WRITE_QUEUE_FULL = auto()


FaultKey = tuple[FaultCode, Hashable]


@dataclass(frozen=True, slots=True)
class Fault:
    """Why an operation was rejected, stopped or degraded.

    Attributes:
        detail: The user-visible text, which `str()` returns.
        context: Distinguishes independent instances of one code: a topic, a parameter, an errno
            or the key of an underlying fault. Never a measured value, which defeats throttling.
    """

    code: FaultCode
    detail: str
    context: Hashable = None

    def __str__(self) -> str:
        return self.detail

    @property
    def key(self) -> FaultKey:
        """Warnings with equal keys are throttled and counted together."""
        return self.code, self.context

    def replace_detail(self, detail: str) -> "Fault":
        """Returns a copy with the same key and a new `detail`."""
        return Fault(self.code, detail, self.context)
