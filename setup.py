from glob import glob

from setuptools import setup

setup(
    # In setup.cfg this becomes an object that colcon cannot read back.
    # ROS 2 Humble has Python 3.10. ONNX Runtime and rclpy have no builds for 3.15.
    python_requires=">=3.10,<3.15",
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/drci_ros"]),
        ("share/drci_ros", ["package.xml"]),
        *(
            (f"share/drci_ros/{directory}", sorted(glob(f"{directory}/*.*")))
            for directory in ("config", "launch", "models")
        ),
    ],
)
