# A rig that looks all around, with a lens for each camera. The vehicle waits for a truck, and pulls away.
town: {name: example, street: 0}
frames: 33
rig:
  cameras: # position is forward, left and up from the vehicle's centre on the road
    center: {field_of_view: 65, yaw: 0, position: [1.7, 0, 1.5]}
    left: {field_of_view: 65, yaw: 55, position: [1.5, 0.5, 1.5]}
    right: {field_of_view: 65, yaw: -55, position: [1.5, -0.5, 1.5]}
    back_left: {field_of_view: 65, yaw: 110, position: [1, 0.5, 1.5]}
    back_right: {field_of_view: 65, yaw: -110, position: [1, -0.5, 1.5]}
    back: {field_of_view: 90, yaw: 180, position: [0, 0, 1.5]}
vehicles:
  a: {start: [0, 0, 0], path: "wait 1 s, straight 20 m"}
actors:
  - {kind: truck, colour: orange, start: [14, 3.5, 180], speed: 7}
