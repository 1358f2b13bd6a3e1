"""Sentences for the faults whose own texts are abbreviated to fit a MAVLink STATUSTEXT."""

from drci_ros.core.faults import FaultCode

# Any other fault is shown with its own text, which may contain a measured value or a name.
EXPLANATIONS = {
    FaultCode.BELOW_MIN_HEIGHT: "The aircraft is too low.",
    FaultCode.DISABLED_BY_RC_SWITCH: "The pilot switched following off.",
    FaultCode.DISABLED_BY_SERVICE: "An operator stopped following.",
    FaultCode.MODE_SWITCH_TIMEOUT: "The pilot did not select Offboard or Guided in time.",
    FaultCode.NOT_AIRBORNE: "The aircraft is not flying.",
    FaultCode.NO_BEARINGS: "The camera's field of view is unknown. Set field_of_view.",
    FaultCode.NO_TARGET: "No target is in view.",
    FaultCode.NO_USABLE_BOX: "The target's distance cannot be measured yet.",
    FaultCode.NO_VEHICLE_STATE: "The autopilot sends no data.",
    FaultCode.RANGE_ESTIMATES_INCONSISTENT: (
        "The distance is uncertain: the target may be crouching, partly hidden or on a slope."
    ),
    FaultCode.TARGET_AT_IMAGE_EDGE: "The target touches the edge of the image.",
    FaultCode.TARGET_CHANGED: "A new target was selected.",
    FaultCode.TARGET_POSITION_JUMPED: "The target reappeared too far from its last position.",
    FaultCode.TOO_FEW_DETECTIONS: "The target has only just been found.",
    FaultCode.TRAVEL_LIMIT_REACHED: "The aircraft reached the edge of its geofence.",
    FaultCode.VIEW_ANGLE_TOO_SHALLOW: (
        "The view is too flat to measure the distance. Fly higher or closer."
    ),
    FaultCode.VIEW_ANGLE_TOO_STEEP: (
        "The view is too steep to measure the distance. Fly lower or further away."
    ),
    FaultCode.ZOOM_UNKNOWN: "The zoom is unknown. Zoom once, or set fixed_lens.",
}
_EXPLANATIONS_BY_NAME = {code.name.lower(): text for code, text in EXPLANATIONS.items()}


def explain_fault(code_name: str, detail: str) -> str:
    """Returns a sentence for a FaultCode's lower-case name, or else `detail` as a sentence."""
    if code_name in _EXPLANATIONS_BY_NAME or not detail:
        return _EXPLANATIONS_BY_NAME.get(code_name, "")
    # The name of a parameter or a topic keeps its spelling.
    if detail.partition(" ")[0].rstrip(":;,").isalpha():
        detail = detail[0].upper() + detail[1:]
    return detail.removesuffix(".") + "."
