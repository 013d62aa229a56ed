# The paper's data sizes, which commands use outside a workspace.
clips: {frames: 81, height: 384, width: 640, crf: 16}
simulate:
  planning:
    lane_changes: false
    filters: {min_distance: 8, leader_must_see: true}
