# Prunes the shipped `fast` to 72% of its computation, and distils it from the unpruned network.
extends: ../shipped/data.yaml
start: {network: fast, weights: fast, seed: 1}
pruning: {method: obs, trunk: 1, neck: 1, head: 1, pairs: 1024}
# Multiples of 16 suit the int8 kernels. The correlation rounds lose too much accuracy if pruned.
shape:
  {conv1: 16, conv4: 64, block1: 160, block2: 128, block3: 128, block4: 128, block5: 128,
   block6: 256}
sampling: {reuse: 4}
augmentation: {trim: 2, shift: 0.3}
loss: {teacher: fast, teacher_target: outputs, teacher_weight: 3}
optimisation:
  {pairs: 80000, batch: 16, rate: 3e-4, weight_decay: 0, average: 0.1, freeze_statistics: true}
validation: {videos: 0}
