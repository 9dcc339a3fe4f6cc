"""A fixture that runs one test body on both back ends."""

from importlib import import_module

import numpy as np
import pytest

from dindex._backends import backend_of


class Device:
    """A back end and its arrays. What concerns only CUDA does nothing on the CPU."""

    def __init__(self, xp, monkeypatch):
        self.xp, self.backend = xp, backend_of(xp.empty(0))
        self._monkeypatch, self._launched = monkeypatch, []

    def put(self, x, skew=0):
        """``x`` on this device, ``skew`` elements past an aligned address."""
        if x is None:
            return None
        padded = np.concatenate([np.zeros(skew, x.dtype), x.ravel()])
        return self.xp.asarray(padded)[skew:].reshape(x.shape)

    def get(self, x):
        return x if self.xp is np else x.get()

    def pretend(self, card, **constants):
        """Plan the folds for ``card``, with other constants of the policy, and watch them."""
        if self.xp is np:
            return
        from dindex._backends.cuda import folds, launch, policy

        def kernel(device, file, settings, entry=None):
            self._launched.append({"file": file, **dict(settings)})
            return launch.kernel(device, file, settings, entry)

        patch = self._monkeypatch.setattr
        patch(folds, "kernel", kernel)
        patch(folds, "card", lambda _: policy.Card(*card))
        for name, value in constants.items():
            patch(policy, name, value)
        for name, function in list(vars(policy).items()):
            if hasattr(function, "cache_clear"):
                patch(policy, name, function.__wrapped__)

    def assert_ran(self, file, **settings):
        """Since ``pretend``, a fold has launched this kernel with these settings."""
        if self.xp is not np:
            wanted = {"file": file, **settings}
            seen = [{name: launch.get(name) for name in wanted} for launch in self._launched]
            assert wanted in seen


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    return Device(import_module(request.param), monkeypatch)
