# The shipped `fast`, which takes 75 minutes on one core. The initial weights are the model file
# fast.drci of release 0.1.0; ../README.md has the command that extracts it.
extends: data.yaml
start: {network: fast, weights: study/fast.safetensors}
optimisation:
  pairs: 204800
  batch: 32
  rate: 3e-4
  average: 0.25
  # The initial weights' batch normalisation statistics were measured on larger batches, of 256.
  freeze_statistics: true
rates: {trunk: 0.4}
# The first layers are the most expensive, and were distilled from a teacher too slow for a CPU.
frozen: {trunk.0: 1, trunk.1: 1, trunk.2: 1, trunk.3: 1, trunk.4: 1}
