"""Recipe parsing, and the recipes in training/."""

from dataclasses import asdict

import pytest

from drci_ros.core.errors import DrciError
from drci_ros.networks.loading import create_network
from drci_ros.training.objective import Student
from drci_ros.training.optimisation import (
    compute_learning_rate_factor,
    create_optimiser,
    get_frozen_layers,
)
from drci_ros.training.recipe import (
    DataSourceSettings,
    OptimisationSettings,
    parse_recipe,
    read_recipe,
)

DATA = "data: [{path: clips}]\n"


@pytest.fixture
def read_recipe_text(tmp_path):
    def read_recipe_text(text, *overrides):
        (tmp_path / "custom.yaml").write_text(text, encoding="utf-8")
        return read_recipe(tmp_path / "custom.yaml", overrides)

    return read_recipe_text


def test_recipe_accepts_bom_crlf_number_formats_and_empty_section(read_recipe_text):
    recipe = read_recipe_text(
        "\ufeff# Title\r\n\r\noptimisation:\r\n  rate: 3e-4\r\n  pairs: 20_000\r\nloss:\r\n" + DATA
    )
    assert recipe.optimisation == OptimisationSettings(pairs=20000, rate=0.0003)


def test_precedence_is_overrides_then_file_then_base(read_recipe_text, tmp_path):
    (tmp_path / "base.yaml").write_text(DATA + "optimisation: {pairs: 1, batch: 2, rate: 3}")
    text = "extends: base.yaml\noptimisation: {batch: 20, rate: 4}"
    recipe = read_recipe_text(text, "optimisation.rate=5", "frozen.trunk.0=0.5")
    assert recipe.optimisation == OptimisationSettings(pairs=1, batch=20, rate=5)
    assert (recipe.data, recipe.frozen) == ((DataSourceSettings("clips"),), {"trunk.0": 0.5})
    assert parse_recipe(asdict(recipe) | {"data": [{"path": "clips"}]}) == recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a recipe"),
        ("loss: {}", "data is missing"),
        ("data: clips", "in data, expected a list"),
        ("data: [{weight: 2}]", "no path"),
        ("data: [{path: a, weight: -1}]", "weight is -1"),
        (DATA + "optimization: {}", "unknown section 'optimization'; expected .*optimisation"),
        (DATA + "loss: {rho: 1}", "in loss, 'rho' is not one of .*drl_weight"),
        (DATA + "loss: {drl_weight: .nan}", "drl_weight is nan"),
        (DATA + "loss: 3", "in loss, expected `name: value`"),
        (DATA + "frozen: {trunk: yes please}", "trunk must be a number"),
        (DATA + "loss: {}\nloss: {}", "(?s)duplicate key.*line 3"),
        (DATA + "loss:\n\tdrl_weight: 1", "(?s)not valid YAML.*line 3"),
        ("extends: custom.yaml", "extends itself"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("data: " + "[" * 2000, "not valid YAML", id="deeply_nested"),
        pytest.param("#" * (2**20 + 1), "limit of 1 MiB", id="oversized"),
    ],
)
def test_invalid_recipe_error_names_file(read_recipe_text, text, message):
    with pytest.raises(DrciError, match=message) as error:
        read_recipe_text(text)
    assert "custom.yaml" in str(error.value)


def test_repository_recipes_name_valid_layers(repository_root):
    paths = sorted((repository_root / "training").rglob("*.yaml"))
    assert len(paths) > 8
    for path in paths:
        recipe = read_recipe(path)
        student = Student(create_network(recipe.start.network, recipe.shape), None)
        assert create_optimiser(student, recipe).param_groups


def test_drci_recipe_has_published_schedule(repository_root):
    recipe = read_recipe(repository_root / "training" / "paper" / "drci.yaml")
    steps_per_epoch, settings = 400_000 // 32, recipe.optimisation

    def compute_learning_rate(epoch):
        step = round(epoch * steps_per_epoch)
        return settings.rate * compute_learning_rate_factor(step, recipe.step_count, settings)

    assert recipe.step_count == 20 * steps_per_epoch
    learning_rates = [compute_learning_rate(epoch) for epoch in (0.5, 1, 10.5, 20)]
    assert learning_rates == pytest.approx([0.04, 0.08, 0.04, 1e-6], rel=1e-3)
    frozen_counts = [
        len(get_frozen_layers(recipe, epoch * steps_per_epoch)) for epoch in (4, 5, 10, 15, 19)
    ]
    assert frozen_counts == [5, 4, 3, 2, 2]
    student = Student(create_network("paper", {}), None)
    groups = create_optimiser(student, recipe).param_groups
    peak_rates = {id(weight): group["peak_lr"] for group in groups for weight in group["params"]}
    for name, weight in student.network.named_parameters():
        assert peak_rates[id(weight)] == pytest.approx(0.008 if name.startswith("trunk") else 0.08)
