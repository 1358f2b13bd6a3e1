# Stage 2 of 3: widened to the unpruned 9.66M parameters.
extends: paper-1-narrow.yaml
start: {weights: runs/paper-1-narrow/checkpoint.safetensors, seed: 1}
shape:
  {conv1: 96, conv2: 256, conv3: 384, conv4: 384, conv5: 256, neck: 256,
   cls1: 256, cls2: 256, cls3: 256, reg1: 256, reg2: 256, reg3: 256, kernel1: 11, kernel2: 5}
sampling: {reuse: 1}
loss: {teacher: ""}
# The batch statistics of stage 1 are kept, because new ones would bias the box size.
optimisation: {pairs: 48, rate: 3e-5, warm_up: 0, average: 0.2, freeze_statistics: true}
