import pytest

from layerwatch.monitor.encoder.encoder import Encoder


@pytest.fixture
def score(cli, profile_folder):
    """Returns stderr if there is an --out or a failure, and otherwise stdout."""

    def score(*arguments, status=0, profile=profile_folder):
        got, output, errors = cli("score", "--profile", profile, "--device", "cpu", *arguments)
        assert got == status, errors
        assert "Traceback" not in errors
        return errors if status or "--out" in arguments else output

    return score


@pytest.fixture
def encoded(monkeypatch):
    """All the texts that the model has been given."""
    texts, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, some: texts.extend(some) or encode(self, some))
    return texts
