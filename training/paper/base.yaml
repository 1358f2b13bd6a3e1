# SiamFC++'s schedule with the paper's contrastive (DRL) loss. Other recipes here extend it.
# F-SiamFC++, which the paper builds on, trains on GOT-10k alone; the paper names no data.
data:
  - {path: GOT-10k/train}
start: {network: paper}
sampling: {max_gap: 100, pool_megabytes: 8192, reuse: 1}
augmentation: {shift: 0.2, zoom: 1.3, negatives: 0.1, pose: false, clutter: false, light: false}
loss: {box_weight: 3, quality_weight: 1, drl_weight: 0.1, drl_temperature: 0.5}
optimisation:
  pairs: 8_000_000  # 20 epochs of 400,000
  batch: 32
  optimiser: sgd
  rate: 0.08
  warm_up: 0.05
  final_rate: 1.25e-5
  weight_decay: 5e-5
  clip: 0
  average: 0
rates: {trunk: 0.1}
# Only the convolutions are frozen: batch normalisation always trains.
frozen:
  {trunk.conv1.0: 1, trunk.conv2.0: 1, trunk.conv3.0: 0.75, trunk.conv4.0: 0.5, trunk.conv5.0: 0.25}
validation: {videos: 32, times: 20}
