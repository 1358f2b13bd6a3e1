"""The live console's settings. Imports no aiohttp."""

from dataclasses import dataclass

from drci_ros.console.address import DEFAULT_ADDRESS, parse_address
from drci_ros.core.settings import Settings, define_setting


@dataclass(frozen=True)
class ConsoleSettings(Settings):
    console: bool = define_setting("Serve the operator's web page, and print its link", True)
    console_address: str = define_setting(
        "HOST:PORT of the page, or the next free port; the host 0.0.0.0 serves every network",
        DEFAULT_ADDRESS,
    )
    console_link_file: str = define_setting(
        "A private file that receives the link, to keep it out of a log; empty to print it", ""
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_address(self.console_address)
