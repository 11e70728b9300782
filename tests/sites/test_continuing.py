"""Which run `serve` continues, when the data that it is given is not where it was."""

import shutil
from dataclasses import replace

import pytest

import fedsnn
from fedsnn.sites.remote_sites import RemoteSites
from tests.support import tiny_source


class Listening(Exception):
    """The server has got as far as waiting for its sites."""


def test_a_server_continues_only_on_the_same_data(folder, tiny_data, tmp_path, monkeypatch, caplog):
    def stop(_):
        raise Listening

    def serve(source):
        config = fedsnn.Config(data=replace(tiny_data, source=str(source)), rule=fedsnn.EProp(), rounds=2)
        fedsnn.serve(folder.path, config)

    monkeypatch.setattr(RemoteSites, "_heed_stop", stop)
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "fedsnn")
    for source in (tiny_data.source, shutil.copy(tiny_data.source, tmp_path / "moved.h5")):
        with pytest.raises(Listening):
            serve(source)
    assert caplog.text.count("Continuing the unfinished run") == 1
    with pytest.raises(fedsnn.UsageError, match="has changed since the run began"):
        serve(tiny_source(tmp_path / "other", seed=5).source)
