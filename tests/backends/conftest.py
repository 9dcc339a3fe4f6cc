"""A fixture that steers the CUDA back end down each of its paths on small inputs."""

import pytest

from dindex._core.programs import program_for


class Steering:
    def __init__(self, monkeypatch):
        self._patch, self._planned = monkeypatch.setattr, []

    def pretend(self, card, **constants):
        """Plan for ``card``, with other constants of the policy, and note what is planned."""
        from dindex._kernels.cuda import atomic, grouped, grouping, launch, offsets, policy, scans

        load, real = launch._load, launch.card()

        def noting(device, signature, settings, *shape):
            self._planned.append({"file": signature.file, **dict(settings)})
            return load(device, signature, settings, *shape)

        program_for.cache_clear()
        self._patch(launch, "_load", noting)
        for module in atomic, grouped, grouping, scans:
            self._patch(module, "card", lambda: real._replace(**card))
        for name, value in constants.items():
            self._patch(policy if name in vars(policy) else offsets, name, value)

    def assert_planned(self, file, **settings):
        wanted = {"file": file, **settings}
        assert wanted in [{name: seen.get(name) for name in wanted} for seen in self._planned]


@pytest.fixture
def steering(monkeypatch):
    yield Steering(monkeypatch)
    program_for.cache_clear()
