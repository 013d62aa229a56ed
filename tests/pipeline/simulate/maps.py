"""Small OpenDRIVE files."""

import math


def road(number, x, y, heading, length, lanes, curvature=0.0, link=""):
    def side(name, ids):
        links = (
            "<link>"
            + "".join(f'<{kind} id="{{id}}"/>' for kind in ("predecessor", "successor") if kind in link)
            + "</link>"
        )
        width = '<width sOffset="0" a="3.5" b="0" c="0" d="0"/>'
        lane = f'<lane id="{{id}}" type="driving" level="false">{links}{width}</lane>'
        return f"<{name}>" + "".join(lane.format(id=id) for id in ids) + f"</{name}>"

    shape = f'<arc curvature="{curvature}"/>' if curvature else "<line/>"
    return f"""<road name="r{number}" length="{length}" id="{number}" junction="-1"><link>{link}</link>
      <planView><geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry></planView>
      <elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>
      <lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">{side("left", range(lanes, 0, -1))}
        <center><lane id="0" type="none" level="false"/></center>{side("right", range(-1, -lanes - 1, -1))}
      </laneSection></lanes></road>"""


def opendrive(*roads):
    return f'<?xml version="1.0"?><OpenDRIVE><header revMajor="1" revMinor="4"/>{"".join(roads)}</OpenDRIVE>'


def link(kind, number, contact):
    return f'<{kind} elementType="road" elementId="{number}" contactPoint="{contact}"/>'


# One lane each way, far from the origin and north of it, so that a mirrored axis shows.
STRAIGHT = opendrive(road(1, 1000, 500, 0, 300, lanes=1))
# A wide street that bends left into another, and a street across it.
BENDS = opendrive(
    road(1, 0, 100, 0, 200, lanes=4, link=link("successor", 2, "start")),
    road(2, 200, 100, 0, 15 * math.pi, 4, 1 / 30, link("predecessor", 1, "end") + link("successor", 3, "start")),
    road(3, 230, 130, math.pi / 2, 120, lanes=4, link=link("predecessor", 2, "end")),
    road(4, 100, 10, math.pi / 2, 180, lanes=1),
)

CARLA_TOWNS = ["Town01", "Town02", "Town03", "Town04", "Town06", "Town10HD_Opt"]  # among the samples
