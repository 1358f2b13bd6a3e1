"""A client of a node's parameter services, which uses only ROS's own interfaces."""

import time

from rcl_interfaces.srv import DescribeParameters, GetParameters, SetParametersAtomically
from rclpy.parameter import Parameter, parameter_value_to_python
from support.harnesses.ros import DISCOVERY_SETTLING_SECONDS

RETRY_INTERVAL_SECONDS = 3
SERVICE_NAMES = {
    DescribeParameters: "describe_parameters",
    GetParameters: "get_parameters",
    SetParametersAtomically: "set_parameters_atomically",
}


def build_parameter_messages(**values):
    return [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]


def create_parameter_clients(harness, *node_types):
    clients = [ParameterClient(harness, f"drci_{node_type}") for node_type in node_types]
    harness.wait_until(lambda: all(client.is_ready for client in clients))
    harness.spin_for(DISCOVERY_SETTLING_SECONDS)
    return clients


class ParameterClient:
    def __init__(self, harness, node_name):
        self._harness = harness
        self._clients = {
            service: harness.node.create_client(service, f"{node_name}/{name}")
            for service, name in SERVICE_NAMES.items()
        }

    @property
    def is_ready(self):
        return all(client.service_is_ready() for client in self._clients.values())

    def set_values(self, **values):
        parameters = build_parameter_messages(**values)
        return self._call_service(SetParametersAtomically, parameters=parameters).result

    def get_value(self, name):
        return parameter_value_to_python(self._call_service(GetParameters, names=[name]).values[0])

    def get_descriptors(self, names):
        return self._call_service(DescribeParameters, names=names).descriptors

    def _call_service(self, service, **fields):
        """Repeats the request, because DDS can lose it or its response during discovery."""
        futures, retry_time = [], 0

        def find_response():
            nonlocal retry_time
            if done_future := next((future for future in futures if future.done()), None):
                return done_future.result()
            if time.monotonic() > retry_time:
                retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS
                futures.append(self._clients[service].call_async(service.Request(**fields)))
            return None

        return self._harness.wait_until(find_response)
