from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.log_throttle import LogThrottle


def test_throttle_compares_code_and_context_but_not_detail():
    throttle = LogThrottle()
    fault = Fault(FaultCode.TELEMETRY_STALE, "stale", "imu/data")
    assert throttle.should_log(fault, now=0)
    assert not throttle.should_log(fault.replace_detail("different text"), now=1)
    assert throttle.should_log(Fault(FaultCode.TELEMETRY_STALE, "stale", "rc/in"), now=1)
    assert throttle.should_log(Fault(FaultCode.TELEMETRY_TIMEOUT, "stale", "imu/data"), now=1)


def test_each_fault_code_is_throttled_independently():
    throttle = LogThrottle()
    assert throttle.should_log(Fault(FaultCode.IMAGE_TRUNCATED, "it has 12 of 900 bytes"), now=0)
    assert not throttle.should_log(
        Fault(FaultCode.IMAGE_TRUNCATED, "it has 345 of 900 bytes"), now=1
    )
    assert throttle.should_log(Fault(FaultCode.BOX_EMPTY, "the box is empty"), now=1)
    assert throttle.should_log(Fault(FaultCode.IMAGE_TRUNCATED, "it has 6 of 900 bytes"), now=11)
