# For `drci train-click`, which uses the data and start sections. The weights favour aerial views
# and whole people. TLD is excluded, since its targets are mostly faces and other object parts.
start: {weights: fast}
data:
  - {path: stills/duts_tr, weight: 0.26}
  - {path: stills/duts_te, weight: 0.03}
  - {path: stills/ecssd, weight: 0.015}
  - {path: stills/coco, weight: 0.12}
  - {path: stills/penn_fudan, weight: 0.07}
  - {path: stills/ships, weight: 0.055}
  - {path: stills/hit_uav_thermal, weight: 0.06}
  - {path: stills/cats_drone_vehicles, weight: 0.04}
  - {path: stills/aerial_cars, weight: 0.055}
  - {path: stills/nwpu_vhr10, weight: 0.04}
  - {path: video/otb, weight: 0.03}
  - {path: video/davis, weight: 0.05}
  - {path: video/vot, weight: 0.02}
  - {path: video/me5413, weight: 0.01}
  - {path: video/misc, weight: 0.015}
  - {path: video/jhmdb, weight: 0.06}
  - {path: video/mot, weight: 0.055}
  - {path: video/caviar, weight: 0.015}
validation: {videos: 0}
