import os

import pytest

from drci_ros.console.address import Address
from drci_ros.console.live.link_store import KEY_FILE_NAME, LinkStore, write_link_file
from drci_ros.core.errors import SettingError

ADDRESS = Address("127.0.0.1", 8080)


@pytest.fixture(autouse=True)
def key_path(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "home/.local/state/drci_ros" / KEY_FILE_NAME


def get_token(tracker_id="0/drci_tracker"):
    return LinkStore(tracker_id, ADDRESS).token


def test_token_survives_a_restart_and_differs_between_trackers(key_path):
    assert get_token() == get_token() != get_token("0/drone2/drci_tracker")
    assert key_path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(key_path.parent) == [KEY_FILE_NAME]


@pytest.mark.parametrize(
    "damage_key",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o644),
    ],
)
def test_deleted_truncated_or_exposed_key_is_replaced(key_path, damage_key):
    old_token = get_token()
    damage_key(key_path)
    assert old_token != get_token() == get_token()


@pytest.mark.parametrize("home", ["", "/proc/missing", "relative"])
def test_token_survives_without_a_writable_home(monkeypatch, tmp_path, home):
    monkeypatch.setenv("HOME", home)
    assert get_token() == get_token()
    assert (tmp_path / f"drci_ros-{os.geteuid()}" / KEY_FILE_NAME).exists()


def test_directory_that_others_can_write_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", "")
    directory = tmp_path / f"drci_ros-{os.geteuid()}"
    directory.mkdir()
    directory.chmod(0o777)
    store = LinkStore("0/drci_tracker", ADDRESS)
    assert not store.is_persistent
    assert store.token != get_token()
    assert store.take_port() is None


def test_saved_port_serves_one_restart_with_the_same_address():
    LinkStore("a", ADDRESS).save_port(8083)
    assert LinkStore("b", ADDRESS).take_port() is None
    assert LinkStore("a", ADDRESS._replace(port=9000)).take_port() is None
    assert LinkStore("a", ADDRESS).take_port() == 8083
    assert LinkStore("a", ADDRESS).take_port() is None


def test_link_file_is_private_and_replaces_only_a_link(tmp_path):
    path = tmp_path / "link"
    path.touch(0o644)
    for text in ("Console: first\n", "Console: second\n"):
        write_link_file(path, text)
        assert (path.read_text(), path.stat().st_mode & 0o777) == (text, 0o600)
    path.write_text("notes")
    for invalid_path in (path, tmp_path, tmp_path / "absent" / "link"):
        with pytest.raises(SettingError, match="console_link_file"):
            write_link_file(invalid_path, "Console: third\n")
    assert path.read_text() == "notes"
