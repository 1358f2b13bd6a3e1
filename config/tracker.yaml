# The tracker's parameters, at their defaults. docs/node.md gives their meanings and ranges.
# Copy this file, and pass the copy as params_file:=PATH. The other nodes read it too, so add their
# parameters here.
/**:
  ros__parameters:
    model: fast
    device: cpu
    threads: 1
    image_reliability: auto
    image_timeout: 2.0
    debug_width: 1280
    history_seconds: 2.5
    history_megabytes: 48
    field_of_view: 0.0
    auto_start_class: ""
    console: true
    console_address: 127.0.0.1:8080
    console_link_file: ""
