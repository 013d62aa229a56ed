from tests.pipeline.conftest import ingest

__all__ = ["ingest"]
