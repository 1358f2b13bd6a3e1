"""setup.cfg states the dependencies. package.xml and the documented pip command must agree."""

import configparser
import re
import shlex
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement

UBUNTU_NAMES = {"opencv-python-headless": "opencv", "pillow": "pil", "pyserial": "serial"}


@pytest.fixture
def requirements(repository_root):
    setup = configparser.ConfigParser()
    setup.read(repository_root / "setup.cfg")
    return [Requirement(line) for line in setup["options"]["install_requires"].split()]


@pytest.fixture
def rosdep_names(repository_root):
    keys = ElementTree.parse(repository_root / "package.xml").iter("exec_depend")
    return {key.text.removeprefix("python3-") for key in keys if key.text.startswith("python3-")}


@pytest.fixture
def pip_requirements(repository_root):
    page = (repository_root / "docs/install.md").read_text()
    arguments = re.search(r'^python3 -m pip install (.*) "numpy==', page, re.MULTILINE)[1]
    return {item.name: item for item in map(Requirement, shlex.split(arguments))}


def test_rosdep_and_pip_command_install_exactly_the_requirements(
    requirements, rosdep_names, pip_requirements
):
    expected = {UBUNTU_NAMES.get(item.name, item.name) for item in requirements}
    assert rosdep_names | set(pip_requirements) == expected


def test_pip_command_keeps_upper_bounds(requirements, pip_requirements):
    bounded = [item for item in requirements if "<" in str(item.specifier)]
    assert bounded
    for item in bounded:
        assert pip_requirements[item.name].specifier == item.specifier
