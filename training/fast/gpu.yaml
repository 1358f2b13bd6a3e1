# Trains `fast` from ImageNet weights with DINOv2 distillation, on one large GPU. Use --compile.
extends: ../shipped/data.yaml
start: {network: fast, weights: imagenet}
# A pool has 45,000 pairs. The host decodes the next while the device trains on 700,000 pairs.
sampling: {pool_megabytes: 40000, reuse: 16}
loss: {teacher: "dinov2:facebook/dinov2-small", teacher_weight: 4}
optimisation: {pairs: 8_000_000, batch: 512, rate: 3e-3, warm_up: 0.02, average: 0.01}
rates: {trunk: 0.4}
validation: {times: 2}
