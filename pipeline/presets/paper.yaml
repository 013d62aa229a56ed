# The paper's data: appendix A.1. Commands use these sizes outside a workspace.
clips: {frames: 81, height: 384, width: 640, crf: 16}
simulate:
  pairs:
    cases: 15000
    towns: [Town01, Town02, Town03, Town04, Town05, Town06, Town07, Town10HD]
    simulator: carla
  stand_in: {cases: 0}
  benchmark: {cases: 100, towns: [Town15], simulator: carla}
  cases_per_shard: 6
  truth_every: 0
  rig: {ahead: 1.6} # above the bonnet: from the car's centre the cameras would film its roof
  planning:
    lane_changes: false
    background: {vehicles: 30, pedestrians: 20, near_share: 0.6, corridor: 4, min_visible: 1}
    filters: {min_distance: 8, leader_must_see: true}
model: {reprojection: false}
