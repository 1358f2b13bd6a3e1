# Stage 3 of 3: pruned by Fisher information to 5.05M parameters, and fine-tuned.
extends: data.yaml
start: {network: paper, weights: runs/paper-2-unpruned/checkpoint.safetensors, seed: 2}
pruning: {method: fisher, trunk: 0.8, neck: 0.7, head: 0.6, pairs: 32}
sampling: {max_gap: 30, search: 239, half_resolution: true, reuse: 1}
augmentation: {shift: 0.25, light: false}
optimisation:
  {pairs: 96, batch: 16, optimiser: muon, rate: 3e-5, average: 0.3, freeze_statistics: true}
validation: {videos: 0}
