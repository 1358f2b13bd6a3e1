"""Runs the GStreamer pipeline whose words are on standard input, as JSON, and prints its errors.

gst-launch-1.0 takes a pipeline only on its command line, where every user could read a password.
This file runs as a script, and imports only the standard library.
"""

import json
import os
import sys
from ctypes import CDLL, CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_void_p
from typing import Any

LIBRARY_NAME = "libgstreamer-1.0.so.0"
INSTALL_HINT = (
    "on Debian or Ubuntu: sudo apt install gstreamer1.0-libav gstreamer1.0-plugins-good "
    "gstreamer1.0-plugins-bad, and gstreamer1.0-libcamera for libcamerasrc"
)
# GstState values.
STATE_PAUSED, STATE_PLAYING = 3, 4
# The arguments are the bus, the message and the user data.
BusCallback = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)


class GError(Structure):
    _fields_ = (("domain", c_uint32), ("code", c_int), ("message", c_char_p))


def print_line(text: bytes) -> None:
    os.write(sys.stdout.fileno(), text + b"\n")


def play_pipeline(library: CDLL, words: list[str]) -> None:
    """Returns after an error, or at the end of the stream."""

    def call_function(name: str, *arguments: Any) -> c_void_p:
        function = library[name]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def print_message(parser_name: str, message: int) -> None:
        error, details = POINTER(GError)(), c_char_p()
        call_function(parser_name, c_void_p(message), byref(error), byref(details))
        print_line(b"%s\n%s" % (error.contents.message, details.value or b""))
        call_function("g_error_free", error)
        call_function("g_free", details)

    def stop_loop(*_: int) -> None:
        call_function("g_main_loop_quit", loop)

    def handle_error(_bus: int, message: int, _data: int) -> None:
        print_message("gst_message_parse_error", message)
        stop_loop()

    def select_new_clock(*_: int) -> None:
        for state in (STATE_PAUSED, STATE_PLAYING):
            call_function("gst_element_set_state", pipeline, state)

    call_function("gst_init", None, None)
    parse_error = POINTER(GError)()
    word_array = (c_char_p * (len(words) + 1))(*map(os.fsencode, words))
    pipeline = call_function("gst_parse_launchv", word_array, byref(parse_error))
    if parse_error:
        cause = parse_error.contents.message
        print_line(cause + (f"; {INSTALL_HINT}".encode() if b"no element" in cause else b""))
        return
    loop = call_function("g_main_loop_new", None, False)
    bus = call_function("gst_element_get_bus", pipeline)
    callbacks = {
        b"error": BusCallback(handle_error),
        b"warning": BusCallback(
            lambda _, item, __: print_message("gst_message_parse_warning", item)
        ),
        b"eos": BusCallback(stop_loop),
        b"latency": BusCallback(lambda *_: call_function("gst_bin_recalculate_latency", pipeline)),
        b"clock-lost": BusCallback(select_new_clock),
    }
    for name, callback in callbacks.items():
        call_function("g_signal_connect_data", bus, b"message::" + name, callback, None, None, 0)
    call_function("gst_bus_add_signal_watch", bus)
    call_function("gst_element_set_state", pipeline, STATE_PLAYING)
    call_function("g_main_loop_run", loop)


def main() -> None:
    words = json.load(sys.stdin)
    try:
        library = CDLL(LIBRARY_NAME)
    except OSError as error:
        print_line(f"a pipeline needs GStreamer: {error}; {INSTALL_HINT}".encode())
    else:
        play_pipeline(library, words)


if __name__ == "__main__":
    main()
    os._exit(0)  # GStreamer's threads are still running.
