# Replaces the classification pretraining of SiamFC++ with distillation from DINOv2.
data:
  - {path: GOT-10k/train, weight: 1}
  - {path: COCO/annotations/instances_train2017.json, weight: 1}
start: {network: paper, weights: random}
sampling: {pool_megabytes: 16384}
augmentation: {shift: 0.2}
loss: {teacher: "dinov2:facebook/dinov2-small"}
optimisation: {pairs: 4_000_000, batch: 128}
