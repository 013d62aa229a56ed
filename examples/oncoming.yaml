# Two vehicles with cameras pass each other in the rain. Each one sees the other, and the same cyclist.
town: {name: example, street: 0, weather: SoftRainNoon}
frames: 33
vehicles:
  a: {start: [0, 0, 0], speed: 6, colour: yellow}
  b: {start: [30, 3.5, 180], speed: 6, colour: blue, path: "straight 10 m, speed 3 m/s in 2 s"}
actors:
  - {kind: cyclist, colour: green, start: [14, -1.5, 0], speed: 4}
