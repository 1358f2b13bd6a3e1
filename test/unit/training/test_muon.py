import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.training.muon import UPDATE_RMS, Muon, orthogonalise

BETAS = (0.9, 0.99)


@given(st.integers(2, 24), st.integers(2, 24), st.floats(-6, 6), st.integers(0, 2**16))
def test_orthogonalise_equalises_singular_values(row_count, column_count, log_scale, seed):
    torch.manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(row_count, column_count), full_matrices=False)
    singular_values = torch.logspace(log_scale - 1.5, log_scale, len(right))
    result = left.T @ orthogonalise(left * singular_values @ right) @ right.T
    assert 0.6 < result.diag().min() <= result.diag().max() < 1.25
    assert (result - result.diag().diag()).abs().max() < 1e-3


def test_zero_gradient_stays_zero():
    assert not orthogonalise(torch.zeros(3, 5)).any()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_convolution_update_matches_torch_muon(memory_format):
    torch.manual_seed(0)
    weight = torch.zeros(16, 4, 3, 3).to(memory_format=memory_format).requires_grad_()
    matrix = torch.zeros(16, 36, requires_grad=True)
    optimiser = Muon([{"params": [weight], "lr": 0.1, "weight_decay": 0.5}], BETAS)
    reference = torch.optim.Muon([matrix], 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        matrix.grad = torch.randn(16, 36)
        weight.grad = matrix.grad.reshape_as(weight).clone(memory_format=memory_format)
        optimiser.step()
        reference.step()
    # The reference computes in bfloat16.
    assert (weight.flatten(1) - matrix).norm() < 0.05 * matrix.norm()
    assert matrix.square().mean().sqrt() > 0.1 * UPDATE_RMS


@pytest.mark.parametrize("shape", [(32,), (32, 8), (4, 8, 1, 1), (32, 1, 3, 3)])
def test_other_parameters_are_updated_by_adamw(shape):
    actual, expected = (torch.ones(shape, requires_grad=True) for _ in range(2))
    actual.grad = expected.grad = torch.randn(shape)
    Muon([actual], BETAS).step()
    torch.optim.AdamW([expected], betas=BETAS).step()
    torch.testing.assert_close(actual, expected)
