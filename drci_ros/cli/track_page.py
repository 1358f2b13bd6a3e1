"""`drci track` without a target: names the outputs, resumes the selections and serves the page."""

import os
import shlex
import sys
import threading
from pathlib import Path

import click
from click.core import ParameterSource

from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.outputs import claim_outputs
from drci_ros.console.address import format_links, open_listener, parse_address
from drci_ros.console.file.outputs import OutputPaths
from drci_ros.console.file.selections import (
    Selection,
    SourceIdentity,
    format_selections,
    read_selections,
)
from drci_ros.console.file.session import EditingSession
from drci_ros.core.errors import TextError
from drci_ros.core.output_records import write_output_record
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import check_video_suffix
from drci_ros.tracking.tracker import Tracker

# The options, besides the selections, on which the CSV file depends.
RESULT_OPTION_NAMES = ("start", "end", "model", "device")


def run_page(
    source: SeekableSource,
    frame_range: range,
    requested_paths: OutputPaths,
    inputs: list[Path | None],
    tracker: Tracker,
    *,
    address_text: str,
    can_open_browser: bool,
) -> None:
    """Returns when the user finishes on the page, or interrupts the command after saving."""
    # Imported here, because the other forms of the command do not need aiohttp.
    with guard_optional_imports():
        from drci_ros.console.access import AccessPolicy, generate_token
        from drci_ros.console.file.page import serve_page

    csv_path = requested_paths.csv
    prefix = csv_path.parent / csv_path.stem.removesuffix(".boxes")
    video_path = requested_paths.video or Path(f"{prefix}.annotated.mp4")
    paths = OutputPaths(csv_path, video_path, requested_paths.labels or Path(f"{prefix}.labels"))
    selections_path = Path(f"{prefix}.selections.yaml")
    check_video_suffix(video_path)
    selections = _resume_selections(selections_path, source)
    output_files = [selections_path, csv_path, video_path]
    guard = claim_outputs(output_files, directories=[requested_paths.labels], inputs=inputs)
    address = parse_address(address_text)
    policy = AccessPolicy(generate_token(), address.host)
    session = EditingSession(
        source,
        frame_range,
        selections,
        tracker,
        selections_path=selections_path,
        output_paths=paths,
        requires_labels=bool(requested_paths.labels),
        check_labels_path=lambda path: guard.check_outputs(
            output_files, [path], filter(None, inputs)
        ),
        report=click.echo,
    )
    with open_listener(address) as listener:
        links = format_links(listener, policy.token)
        if selections:
            click.echo(f"Resuming from {selections_path}")
        click.echo(f"The page saves {csv_path}, {video_path} and {selections_path}")
        for link in links:
            click.echo(f"Select the target at {link}")
        if can_open_browser and _has_local_desktop():
            _open_browser(links[0])
        try:
            with session:
                serve_page(session, listener, policy)
        except KeyboardInterrupt:
            if not session.saved_paths:
                raise
        finally:
            _report_selections(session)


def _resume_selections(path: Path, source: SeekableSource) -> list[Selection]:
    if not path.is_file():
        return []
    try:
        selections = read_selections(path, source)
    except TextError as error:
        # Not even --force discards them, because it is usually meant for the other outputs.
        raise TextError(
            f"{error}. To start again, delete that file or choose another --out"
        ) from None
    # A copy has no output record. Rewriting it loses nothing if it has only what the page writes.
    identity = SourceIdentity.from_source(source.frame_source)
    if path.read_bytes() == format_selections(selections, identity).encode():
        write_output_record(path, path, "track")
    return selections


def _has_local_desktop() -> bool:
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(has_display) and "SSH_CONNECTION" not in os.environ and sys.stdout.isatty()


def _open_browser(link: str) -> None:
    import webbrowser

    # With some browsers, the call returns only when the browser exits.
    threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _report_selections(session: EditingSession) -> None:
    if not session.selections:
        return
    if not session.saved_paths:
        click.echo(
            f"\nThe selections are in {session.selections_path}, but the results were not saved. "
            "Run the same command to resume."
        )
    context = click.get_current_context()
    arguments = [context.params["source"], "--selections", session.selections_path]
    for name in (*RESULT_OPTION_NAMES, "out"):
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            arguments += [f"--{name}", context.params[name]]
    click.echo(f"To repeat without a browser: drci track {shlex.join(map(str, arguments))}")
