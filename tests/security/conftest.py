import pytest

from tests.security.site import Site, no_network


@pytest.fixture
def site(lab, settings):
    settings.BERTH_LOG_FOLLOWERS = 0  # Threads would outlive the test.
    site = Site(lab)
    with no_network() as site.kubeconfigs_wanted:
        yield site
