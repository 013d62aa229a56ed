import ast
from collections import Counter
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_no_two_classes_share_a_name():
    files = [path for top in ("flows", "pipeline", "models", "benchmarks") for path in (CHECKOUT / top).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_bytes()))]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_every_module_of_the_pipeline_belongs_to_a_layer():
    assert [path.name for path in (CHECKOUT / "pipeline").glob("*.py")] == ["__init__.py"]
