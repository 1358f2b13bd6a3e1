# drci_ros on ROS 2 Jazzy, for the CPU. docs/boot.md has the commands to build and run it.
FROM ros:jazzy-ros-base

# The ROS repository keeps only the latest version of each package, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends \
      gstreamer1.0-libav gstreamer1.0-plugins-bad gstreamer1.0-plugins-good \
      python3-numpy python3-venv ros-jazzy-mavros-msgs ros-jazzy-vision-msgs \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=target=/source PIP_NO_CACHE_DIR=1 /source/deploy/install /opt/drci

RUN useradd --uid 10001 --create-home --home-dir /var/lib/drci --groups dialout,video drci
USER 10001
WORKDIR /var/lib/drci
VOLUME /var/lib/drci
ENV PATH=/opt/drci/bin:$PATH ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST

# The link has the console's token, so it goes to a private file and not to the container's log.
ENTRYPOINT ["/bin/bash", "-c", "source /opt/ros/jazzy/setup.bash && exec drci run \"$@\" console_link_file:=console-link", "drci"]
CMD ["tracker"]
