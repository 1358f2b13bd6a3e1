"""The file that keeps run-time parameter changes for a restart."""

from drci_ros.nodes.launch.change_journal import ChangeJournal
from drci_ros.nodes.launch.parameter_files import create_unlinked_file


def test_last_value_wins_and_a_truncated_line_loses_no_other_change():
    journal = ChangeJournal()
    journal.path = create_unlinked_file()
    assert not journal.read_changes()
    journal.append_changes("follow", {"max_speed": 2.5, "leash": 50.0})
    journal.append_changes("follow", {"leash": 40.0})
    journal.path.write_text(journal.path.read_text()[:-4])
    journal.append_changes("follow", {"max_speed": 2.0})
    journal.append_changes("tracker", {"debug_width": 640})
    assert journal.read_changes() == {
        "follow": {"max_speed": 2.0, "leash": 50.0},
        "tracker": {"debug_width": 640},
    }
