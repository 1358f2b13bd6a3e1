# The shipped `paper`, stage 1 of 3. A quarter of the width, smaller first kernels and smaller crops
# let one CPU core train about 20 pairs a second.
extends: data.yaml
start: {network: paper, weights: random}
shape:
  {conv1: 24, conv2: 64, conv3: 96, conv4: 96, conv5: 64, neck: 64,
   cls1: 64, cls2: 64, cls3: 64, reg1: 64, reg2: 64, reg3: 64, kernel1: 7, kernel2: 3}
sampling: {max_gap: 30, search: 239, half_resolution: true, reuse: 4, pool_megabytes: 1024}
augmentation: {shift: 0.25, light: false}
loss: {teacher: fast, teacher_weight: 2}
optimisation:
  {pairs: 112000, batch: 16, optimiser: muon, rate: 3e-3, weight_decay: 0.1, average: 0.02}
# The output layers' batch normalisation parameters must change a lot in few steps.
rates: {outputs: 5}
validation: {videos: 0}
