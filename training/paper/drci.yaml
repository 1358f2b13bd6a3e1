# DRCI: pruned by Fisher information to 5.05M parameters, then trained with the contrastive loss.
extends: base.yaml
start: {weights: runs/unpruned/checkpoint.safetensors}
pruning: {method: fisher, trunk: 0.8, neck: 0.7, head: 0.6}
