# The training datasets of the shipped weights. models/fast.md credits each one.
data:
  - {path: stills/duts_tr, weight: 0.2}
  - {path: stills/duts_te, weight: 0.04}
  - {path: stills/ecssd, weight: 0.02}
  - {path: stills/coco, weight: 0.15}
  - {path: stills/penn_fudan, weight: 0.015}
  - {path: stills/ships, weight: 0.035}
  - {path: stills/hit_uav_thermal, weight: 0.04}
  - {path: stills/cats_drone_vehicles, weight: 0.035}
  - {path: stills/aerial_cars, weight: 0.03}
  - {path: stills/nwpu_vhr10, weight: 0.025}
  - {path: video/otb, weight: 0.085}
  - {path: video/davis, weight: 0.05}
  - {path: video/vot, weight: 0.04}
  - {path: video/me5413, weight: 0.015}
  - {path: video/misc, weight: 0.02}
  - {path: video/tld, weight: 0.01}
  - {path: video/jhmdb, weight: 0.1}
  - {path: video/mot, weight: 0.07}
  - {path: video/caviar, weight: 0.02}
sampling: {pool_megabytes: 3072, reuse: 3}
