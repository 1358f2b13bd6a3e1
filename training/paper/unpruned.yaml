# SiamFC++ at its full 9.66M parameters, which both pruned networks start from.
extends: base.yaml
start: {weights: runs/pretrain/checkpoint.safetensors}
loss: {drl_weight: 0}
