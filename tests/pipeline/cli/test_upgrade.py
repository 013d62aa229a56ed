import pytest

from codrive.pipeline.cli.init import init_workspace
from codrive.pipeline.cli.upgrade import upgrade_workspace
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import read_yaml, write_yaml
from codrive.pipeline.runner.graph import GRAPH, current_stages, require_current_graph


@pytest.fixture
def graph(tmp_path, monkeypatch):
    init_workspace(tmp_path, "smoke")
    monkeypatch.chdir(tmp_path)
    graph = read_yaml(GRAPH)
    graph["stages"]["mine"] = {"cmd": "echo hello", "deps": ["outputs/model"]}
    return graph


def test_users_may_add_to_the_graph(graph, capsys):
    graph["stages"]["export"]["deps"].append("notes.txt")
    write_yaml(graph, GRAPH)
    require_current_graph()
    upgrade_workspace()
    assert read_yaml(GRAPH) == graph
    assert "up to date" in capsys.readouterr().out


def test_a_stale_graph_is_noticed_and_renewed_without_losing_the_users_part(graph):
    stages = graph["stages"]
    stages["simulate"]["params"].remove("clips")
    stages["simulate"]["frozen"] = True
    stages["retired"] = {"cmd": "codrive stage retired"}
    del stages["report"]
    write_yaml(graph, GRAPH)
    with pytest.raises(UserError, match=r"(?s)differs in simulate, report, retired.*`codrive upgrade`"):
        require_current_graph()

    upgrade_workspace()
    require_current_graph()
    expected = current_stages() | {"mine": stages["mine"], "simulate": current_stages()["simulate"] | {"frozen": True}}
    assert read_yaml(GRAPH)["stages"] == expected
