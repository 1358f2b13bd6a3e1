"""The PyTorch networks, and their crop geometry.

Tracking on a CPU imports only `crop_geometry`, which does not import torch.
"""
