import pytest

from jdistest.regression import bootstrap


@pytest.fixture
def every_resample(monkeypatch):
    """The bootstrap never stops early, so that a large p-value can be compared closely."""
    monkeypatch.setattr(bootstrap, "ENOUGH", 10**4)
