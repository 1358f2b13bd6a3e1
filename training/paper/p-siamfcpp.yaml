# The paper's baseline: pruned by feature-map rank to P-SiamFC++'s 7.49M parameters, without DRL.
extends: base.yaml
start: {weights: runs/unpruned/checkpoint.safetensors}
pruning: {method: rank, pairs: 128}  # Each feature map needs a singular value decomposition.
shape:
  {conv1: 76, conv2: 224, conv3: 337, conv4: 334, conv5: 256, neck: 256,
   cls1: 230, cls2: 138, cls3: 224, reg1: 227, reg2: 145, reg3: 224}
loss: {drl_weight: 0}
