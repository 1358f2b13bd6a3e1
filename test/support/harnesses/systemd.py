"""Expands deploy/drci.service as systemd does, with its directories moved under a test's root."""

import configparser
import re
import shlex

ROOTED_PATH_PATTERN = re.compile(r"(?=/(?:etc|opt|run|var)/)")


def read_service(directory, root):
    """Returns the `Service` section, the environment and the command of `directory`'s unit."""

    def read_rooted_text(name):
        text = (directory / name).read_text().replace("\\\n", " ")
        return ROOTED_PATH_PATTERN.sub(str(root), text)

    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(read_rooted_text("drci.service"))
    service = unit["Service"]
    assignments = shlex.split(service["Environment"])
    assignments += shlex.split(read_rooted_text("drci.env"), comments=True)
    environment = dict(assignment.split("=", 1) for assignment in assignments)
    command = []
    for word in shlex.split(service["ExecStart"]):
        if re.fullmatch(r"\$\w+", word):
            command += shlex.split(environment[word[1:]])
        else:
            command.append(word.replace("$$", "$"))
    return service, environment, command
