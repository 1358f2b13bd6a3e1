import subprocess
import sys

from drci_ros.core.process_usage import list_process_tree, read_memory_usage, read_process_name


def test_process_tree_includes_descendants_with_their_names_and_memory(tmp_path):
    script_path = tmp_path / "child.py"
    script_path.write_text("print(flush=True)\ninput()\n")
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-S", script_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        pids = list_process_tree(process.pid)
        assert list(map(read_process_name, pids)) == ["sh", "child.py"]
        usage = read_memory_usage(pids[1])
        assert 0 < usage.pss_megabytes <= usage.rss_megabytes
        process.communicate(b"\n")
