# One run of the contrastive loss (DRL) ablation in docs/performance.md.
# Set loss.drl_weight and start.seed.
extends: ../shipped/data.yaml
start: {network: fast, weights: imagenet}
sampling: {reuse: 4}
augmentation: {light: false}
optimisation: {pairs: 9600, batch: 16, rate: 3e-3, warm_up: 0.05}
rates: {trunk: 0.4}
frozen: {trunk.0: 1, trunk.1: 1, trunk.2: 1, trunk.3: 1, trunk.4: 1}
validation: {videos: 0}
