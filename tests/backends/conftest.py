"""A fixture that steers the CUDA back end down each of its paths on small inputs."""

import pytest

from dindex._spec import steps


class Steering:
    def __init__(self, monkeypatch):
        self._patch, self._planned = monkeypatch.setattr, []

    def pretend(self, card, **constants):
        """Plan for ``card``, with other constants of the policy, and note what is planned."""
        from dindex._backends.cuda import atomic, grouped, grouping, launch, policy, scans

        init, real = launch.Kernels.__init__, launch.card()

        def noting(kernels, file, settings):
            self._planned.append({"file": file, **settings})
            init(kernels, file, settings)

        self._patch(steps, "_steps", {})
        self._patch(launch.Kernels, "__init__", noting)
        for module in atomic, grouped, grouping, scans:
            self._patch(module, "card", lambda: real._replace(**card))
        for name, value in constants.items():
            owner = policy if name in vars(policy) else grouping
            self._patch(owner, name, value)

    def assert_planned(self, file, **settings):
        wanted = {"file": file, **settings}
        assert wanted in [{name: seen.get(name) for name in wanted} for seen in self._planned]


@pytest.fixture
def steering(monkeypatch):
    return Steering(monkeypatch)
