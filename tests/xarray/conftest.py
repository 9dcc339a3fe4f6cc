import pytest
import xarray as xr


@pytest.fixture(autouse=True)
def own_groupby():
    """Compare with xarray's own group-by, even where flox is installed."""
    with xr.set_options(use_flox=False, keep_attrs=True):
        yield
