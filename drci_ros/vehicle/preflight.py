"""The preflight check, which keeps evaluating the autopilot's parameters. It never sets one."""

import math
from collections.abc import Callable

from drci_ros.control.follow_state_machine import AnnounceCallback
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.vehicle.braking import BRAKING_PARAMETERS, compute_braking_limits
from drci_ros.vehicle.dialect import WarnCallback
from drci_ros.vehicle.parameter_cache import ParameterAliases, ParameterCache
from drci_ros.vehicle.pilot_sticks import find_flight_sticks, get_stick_parameters
from drci_ros.vehicle.preflight_rules import PreflightRule, get_preflight_rules

PASSED_TEXT = "Follow check: no warnings"
PENDING = Fault(FaultCode.PREFLIGHT_PENDING, "reading the autopilot's parameters")
# Parameters that are still unread after this long are reported by name. The requests continue.
READ_TIMEOUT_SECONDS = 5.0


class PreflightCheck:
    """Derives from the parameters whether following is safe, and the values that it needs.

    Attributes:
        inhibit_reason: Set while a required parameter is unread or unsafe.
        warnings: Every current finding, whether or not it inhibits following.
        braking_limits: Keyword arguments of VehicleState. Empty until they have been read.
        flight_sticks: The RC channels of the flight sticks. Empty until they have been read.
    """

    def __init__(
        self,
        request_parameters: Callable[[list[str]], None],
        announce: AnnounceCallback,
        warn: WarnCallback,
    ) -> None:
        self._request_parameters = request_parameters
        self._announce = announce
        self._warn = warn
        self.start_check("", 0, math.inf)

    @property
    def summary(self) -> str:
        """The value of the diagnostic key `preflight`."""
        progress = "not run" if not self._rules else "reading" if self._unread else "passed"
        return "; ".join(map(str, self.warnings)) or progress

    def start_check(self, autopilot: str, system_id: int, now: float) -> None:
        """Discards all values, because the autopilot may have restarted with others."""
        self.autopilot, self._system_id = autopilot, system_id
        self._cache = ParameterCache(self._request_parameters)
        self._started_at, self._has_timed_out = now, False
        self.repeat_announcements()

    def repeat_announcements(self) -> None:
        self.warnings: list[Fault] = []
        self._has_passed = False
        self._evaluate_parameters()

    def receive_parameter(self, name: str, value: float) -> None:
        if self._cache.receive_value(name, value):
            self._evaluate_parameters()

    def run_cycle(self, now: float) -> None:
        if not self._has_timed_out and now - self._started_at > READ_TIMEOUT_SECONDS:
            self._has_timed_out = True
            self._evaluate_parameters()
        self._cache.run_cycle(self._urgent_names, now)

    def _evaluate_parameters(self) -> None:
        autopilot, cache, values = self.autopilot, self._cache, self._cache.values
        self._rules = rules = get_preflight_rules(autopilot, self._system_id, values)
        required = [
            *(_get_aliases(rule, rules) for rule in rules if rule.get_required_value),
            *BRAKING_PARAMETERS.get(autopilot, ()),
            *get_stick_parameters(autopilot, values),
        ]
        optional = [_get_aliases(rule, rules) for rule in rules]
        self._unread = cache.find_unread(dict.fromkeys([*required, *optional]))
        self._urgent_names = [name for aliases in self._unread for name in aliases]
        warnings, refusals = [], []
        for index, rule in enumerate(rules):
            if (value := values.get(rule.parameter)) is not None and rule.is_unsafe(value):
                # The context includes `index` because one parameter may have several rules.
                detail, context = rule.describe_violation(value), (rule.parameter, index)
                if rule.get_required_value:
                    refusals.append(detail)
                    self._urgent_names.append(rule.parameter)
                    detail = f"Follow blocked: {detail}"
                warnings.append(Fault(FaultCode.PARAMETER_UNSAFE, detail, context))
        read_fault = PENDING
        if self._unread and self._has_timed_out:
            names = ", ".join(" or ".join(aliases) for aliases in self._unread)
            read_fault = Fault(FaultCode.PARAMETER_READ_FAILED, f"could not read {names}")
            warnings.append(read_fault.replace_detail(f"Follow check {read_fault}"))

        is_complete = bool(rules) and not cache.find_unread(required)
        self.inhibit_reason: Fault | None = None if is_complete else read_fault
        if refusals:
            self.inhibit_reason = Fault(FaultCode.PARAMETER_UNSAFE, "; ".join(refusals))
        self.braking_limits = compute_braking_limits(autopilot, values) if is_complete else {}
        self.flight_sticks = find_flight_sticks(autopilot, values) if is_complete else []
        self._announce_changes(warnings, has_passed=is_complete and not (self._unread or warnings))

    def _announce_changes(self, warnings: list[Fault], has_passed: bool) -> None:
        previous_keys = {fault.key for fault in self.warnings}
        for fault in warnings:
            if fault.key not in previous_keys:
                self._announce(fault.detail, True)
                self._warn(fault)
        if has_passed and not self._has_passed:
            self._announce(PASSED_TEXT, False)
        self.warnings, self._has_passed = warnings, has_passed


def _get_aliases(rule: PreflightRule, rules: tuple[PreflightRule, ...]) -> ParameterAliases:
    """Returns the parameter's legacy name and its new name, or its only name."""
    for other in rules:
        if other.legacy_parameter and rule.parameter in (other.legacy_parameter, other.parameter):
            return other.legacy_parameter, other.parameter
    return (rule.parameter,)
