"""The standard's features one by one, on maps whose lanes can be worked out by other means."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import fresnel

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.simulate.builtin.renderer import BuiltinSimulator
from codrive.pipeline.simulate.cases import Case, Recorder
from codrive.pipeline.simulate.lanes import NONE, arc_length, headings
from codrive.pipeline.simulate.opendrive import parse_opendrive
from tests.pipeline.simulate.maps import STRAIGHT, link, opendrive


def cubic(tag, a, b=0, c=0, d=0, start=0):
    return f'<{tag} s="{start}" sOffset="{start}" a="{a}" b="{b}" c="{c}" d="{d}"/>'


WIDTH = cubic("width", 4)


def lane(id, inside=WIDTH, type="driving", attributes=""):
    return id, f'<lane id="{id}" type="{type}" {attributes}>{inside}</lane>'


def section(*lanes, s=0, attributes=""):
    left = "".join(text for id, text in lanes if id > 0)
    right = "".join(text for id, text in lanes if id < 0)
    return f'<laneSection s="{s}" {attributes}><left>{left}</left><right>{right}</right></laneSection>'


ONE_WAY = section(lane(-1))
TWO_WAYS = section(lane(1), lane(-1))


def road(lanes=ONE_WAY, shape="<line/>", id=1, length=50, pose=(0, 0, 0), links="", inside="", attributes=""):
    x, y, heading = pose
    geometry = f'<geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry>'
    return (
        f'<road id="{id}" length="{length}" {attributes}><link>{links}</link><planView>{geometry}</planView>'
        f"{inside}<lanes>{lanes}</lanes></road>"
    )


def lanes_of(*parts):
    return parse_opendrive(opendrive(*parts), "town.xodr").lanes


def ends(lane):
    return lane.points[[0, -1], :2].round(2).tolist()


def check_curve(shape, length, end, end_heading):
    """Lane -1 runs 2 m to the right of a reference line that leaves (10, 20) northward."""
    (found,) = lanes_of(road(shape=shape, length=length, pose=(10, 20, np.pi / 2)))
    expected = 10 + 20j + 1j * (end - 2j * np.exp(1j * end_heading))
    assert found.points[-1, :2] == pytest.approx([expected.real, expected.imag], abs=0.005)
    assert np.exp(1j * headings(found.points)[-1]) == pytest.approx(1j * np.exp(1j * end_heading), abs=0.03)


@given(st.floats(0.001, 0.05), st.sampled_from([-1, 1]))
def test_an_arc_lies_on_its_circle(size, side):
    curvature = side * size
    check_curve(f'<arc curvature="{curvature}"/>', 50, 1j * (1 - np.exp(50j * curvature)) / curvature, 50 * curvature)


@given(st.floats(0.001, 0.05))
def test_a_spiral_follows_fresnels_integrals(last):
    scale = np.sqrt(np.pi * 50 / last)
    sine, cosine = fresnel(50 / scale)
    check_curve(f'<spiral curvStart="0" curvEnd="{last}"/>', 50, scale * (cosine + 1j * sine), 25 * last)


def test_a_spiral_of_constant_curvature_is_an_arc():
    check_curve('<spiral curvStart="0.02" curvEnd="0.0200000001"/>', 50, 50j * (1 - np.exp(1j)), 1)


@pytest.mark.parametrize(
    "shape",
    [
        '<poly3 a="0" b="0" c="0.01" d="0"/>',
        '<paramPoly3 aU="0" bU="40" cU="0" dU="0" aV="0" bV="0" cV="16" dV="0"/>',
        '<paramPoly3 aU="0" bU="{u}" cU="0" dU="0" aV="0" bV="0" cV="{v}" dV="0" pRange="arcLength"/>',
    ],
    ids=["poly3", "normalized", "arcLength"],
)
def test_each_polynomial_form_of_one_parabola(shape):
    length = quad(lambda u: np.hypot(1, 0.02 * u), 0, 40)[0]
    check_curve(shape.format(u=40 / length, v=16 / length**2), length, 40 + 16j, np.arctan(0.8))


def test_widths_offsets_and_other_kinds_of_lane_move_a_lane():
    widening = cubic("width", 2) + cubic("width", 2, b=0.1, start=30)
    lanes = cubic("laneOffset", 1, b=0.02) + section(lane(-1, widening, "median"), lane(-2), lane(-3, type="sidewalk"))
    (found,) = lanes_of(road(lanes))
    x, y, _ = found.points.T
    assert y == pytest.approx(1 + 0.02 * x - (2 + 0.1 * np.maximum(x - 30, 0)) - 2)


@pytest.mark.parametrize("sign", [-1, 1], ids=["signed", "as distances"])
def test_borders_are_outer_edges(sign):
    lanes = [lane(1, cubic("border", 3)), lane(-1, cubic("border", 3 * sign)), lane(-2, cubic("border", 8 * sign))]
    found = lanes_of(road(section(*lanes)))
    assert [(lane.points[0, 1], lane.width) for lane in found] == [(1.5, 3), (-1.5, 3), (-5.5, 5)]
    assert [(lane.left, lane.right) for lane in found] == [(NONE, NONE), (NONE, 2), (1, NONE)]


def test_a_road_climbs_and_banks():
    profiles = f"<elevationProfile>{cubic('elevation', 5, b=0.1)}</elevationProfile>"
    profiles += f"<lateralProfile>{cubic('superelevation', 0.2)}</lateralProfile>"
    (found,) = lanes_of(road(inside=profiles))
    assert found.points[-1] == pytest.approx([50, -2 * np.cos(0.2), 10 - 2 * np.sin(0.2)], abs=1e-4)


def test_a_lane_keeps_its_way_through_sections_that_renumber_it():
    first = section(lane(1), lane(-1, WIDTH + '<link><successor id="-2"/></link>'))
    second = section(lane(-1, cubic("width", 0, b=0.1)), lane(-2), s=20, attributes='singleSide="true"')
    found = lanes_of(road(first + second))
    steps = {(*ends(lane)[0], *ends(found[after])[1]) for lane in found for after in lane.successors}
    assert steps == {(0, -2, 50, -5), (50, 2, 0, 2)}


@pytest.mark.parametrize("type", ["entry", "exit", "onRamp", "offRamp", "connectingRamp", "slipLane", "mwyEntry"])
def test_ramps_are_driven(type):
    assert len(lanes_of(road(section(lane(-1), lane(-2, type=type), lane(-3, type="shoulder"))))) == 2


@pytest.mark.parametrize("names", [(1, 2, 3), ("main", "on-ward", "Exit 7")], ids=["numbers", "text"])
@pytest.mark.parametrize("attribute", ["linkedRoad", "connectingRoad"], ids=["direct", "common"])
def test_a_junction_branches(names, attribute):
    main, onward, ramp = names
    connections = "".join(
        f'<connection incomingRoad="{main}" {attribute}="{name}" contactPoint="start">'
        '<laneLink from="-1" to="-1"/></connection>'
        for name in (onward, ramp)
    )
    found = lanes_of(
        road(id=main, links='<successor elementType="junction" elementId="j"/>'),
        road(id=onward, pose=(50, 0, 0)),
        road(id=ramp, pose=(50, 0, 0), shape='<arc curvature="-0.01"/>'),
        f'<junction id="j">{connections}</junction>',
    )
    assert [lane.successors for lane in found] == [[1, 2], [], []]


def test_roads_that_meet_end_to_end_swap_their_sides_and_a_link_across_a_gap_is_not_followed():
    def successors(x):
        lanes = section(*(lane(id, WIDTH + f'<link><successor id="{-id}"/></link>') for id in (1, -1)))
        found = lanes_of(road(lanes, links=link("successor", 2, "end")), road(TWO_WAYS, id=2, pose=(x, 0, np.pi)))
        return [lane.successors for lane in found]

    assert successors(100) == [[], [2], [], [0]]
    assert successors(110) == [[], [], [], []]


def marked(id, direction):
    return lane(id, WIDTH + f'<userData><vectorLane travelDir="{direction}"/></userData>')


LEFT_HAND = {
    "rule": opendrive(road(TWO_WAYS, attributes='rule="LHT"')),
    "RoadRunner": opendrive(road(section(marked(1, "forward"), marked(-1, "backward")))),
    "direction": opendrive(road(section(*(lane(id, attributes='direction="reversed"') for id in (1, -1))))),
    "CARLA": opendrive('<header><userData code="carla:lane_direction" value="left"/></header>', road(TWO_WAYS)),
}


@pytest.mark.parametrize("text", LEFT_HAND.values(), ids=LEFT_HAND)
def test_left_hand_traffic_however_it_is_marked(text):
    graph = parse_opendrive(text, "town.xodr")
    assert [ends(lane) for lane in graph.lanes] == [[[0, 2], [50, 2]], [[50, -2], [0, -2]]]
    assert (graph.kerb_side == 1).all()


@pytest.mark.parametrize(
    "saved",
    [
        STRAIGHT.replace(
            "<OpenDRIVE>", '<OpenDRIVE xmlns="http://code.asam.net/simulation/standard/opendrive_schema">'
        ),
        STRAIGHT.replace("</", "</o:").replace("<", "<o:").replace("<o:/", "</").replace("<o:?", "<?"),
        STRAIGHT.encode("utf-16"),
        "\n  " + STRAIGHT.replace('"driving"', '"Driving"').replace("<line/>", "<line/><userData/>"),
    ],
    ids=["namespace", "prefixes", "UTF-16", "untidy"],
)
def test_other_ways_to_save_a_map_give_the_same_lanes(saved):
    assert np.array_equal(parse_opendrive(saved, "a").points, parse_opendrive(STRAIGHT, "b").points)


def test_surveyed_coordinates_are_kept_and_filmed_as_if_near_the_origin(tmp_path, quick):
    simulator = BuiltinSimulator()
    clips = []
    for x, y in ((0, 0), (691_000, 5_334_000)):
        (tmp_path / str(x)).mkdir()
        town = tmp_path / str(x) / "town.xodr"
        town.write_text(opendrive(road(TWO_WAYS, length=200, pose=(x + 0.3, y, 0.4))))
        assert arc_length(simulator.load(str(town), "downtown").lanes[0].points)[-1] == pytest.approx(200, abs=1e-3)
        recorder = Recorder(simulator, quick.clips, quick.simulate.planning, quick.simulate.rig)
        clips.append(recorder.record(Case("case", "test", str(town), "downtown", 1, 0, 0, frames=5))[0])
    near, far = (clip.calibration.world_from_camera[..., :2, 3] for clip in clips)
    assert np.abs(far - near - [691_000, 5_334_000]).max() < 1e-3
    assert np.abs(clips[0].frames().astype(int) - clips[1].frames()).mean() < 0.5


TOO_LONG = '<paramPoly3 aU="0" bU="50" cU="0" dU="0" aV="0" bV="0" cV="0" dV="0" pRange="arcLength"/>'
BORDERS = section(lane(-1, cubic("border", -6)), lane(-2, cubic("border", -3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (opendrive(road(shape="<bezier/>")), "road 1: a <geometry> holds <bezier>"),
        (opendrive(road(shape='<arc curvature="0,01"/>')), 'curvature="0,01", which is not a number'),
        (opendrive(road(shape="<arc/>")), "<arc> lacks its curvature"),
        (opendrive(road(shape=TOO_LONG)), "Check its pRange"),
        (opendrive(road(section(lane(-1, "")))), "neither a <width> nor a <border>"),
        (opendrive(road(BORDERS)), "lies inside its inner neighbour"),
        (opendrive(road(cubic("laneOffset", 1) + BORDERS)), "both <border> and <laneOffset>"),
        (opendrive(road(section(lane(-1, cubic("width", 4, d=1e3))))), "torn apart"),
        (opendrive(road(section(lane(-1), lane(-1)))), "lane ids must differ"),
        (opendrive(road(section(lane(-1, type="sidewalk")))), "no driving lanes"),
        (opendrive(road("")), "no <laneSection>"),
        (opendrive(road(), road()), "two roads have the id 1"),
        (opendrive(road(length=1e9)), "up to 2,000 km"),
        (opendrive(road(attributes='rule="left"')), "known values are RHT, LHT"),
        (opendrive('<include file="roads.xml"/>'), "<include> is not supported"),
        ('<!DOCTYPE OpenDRIVE [<!ENTITY a "b">]><OpenDRIVE/>', "Remove the DOCTYPE"),
        ("<osm/>", "starts with <osm>"),
        (STRAIGHT[:-40], "not an OpenDRIVE file"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_what_cannot_be_read_is_refused_by_name(text, message):
    with pytest.raises(UserError, match=f"^town.xodr: .*{message}"):
        parse_opendrive(text, "town.xodr")
