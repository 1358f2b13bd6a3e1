# DRCI, trained on the large public datasets combined.
extends: drci.yaml
data:
  - {path: GOT-10k/train, weight: 0.3}
  - {path: TrackingNet/TRAIN_*, weight: 0.3}
  # LaSOT defines its split by a list. Link only the training sequences into this directory.
  - {path: LaSOT/train, weight: 0.25}
  - {path: COCO/annotations/instances_train2017.json, weight: 0.15}
