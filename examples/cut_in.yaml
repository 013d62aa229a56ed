# From one vehicle's first frames: a red car overtakes and cuts in, and a pedestrian crosses behind it.
#   codrive generate examples/cut_in.yaml --out cut-in
town: {name: example, street: 0} # the built-in simulator draws the first frames; for photos, give `images` instead
frames: 41
vehicles:
  a: {start: [0, 0, 0], speed: 5, path: "straight 5 m, stop"}
actors:
  - {kind: car, colour: red, start: [3, 3.5, 0], speed: 8, path: "straight 2 m, lane right in 14 m, stop"}
  - {kind: pedestrian, colour: blue, start: [14, -4.5, 90], speed: 1.8, path: straight 10 m}
