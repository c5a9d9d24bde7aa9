import pytest

from tests.security.site import Site, sealed


@pytest.fixture
def site(lab, settings):
    settings.BERTH_LOG_FOLLOWERS = 0  # Threads would outlive the test.
    site = Site(lab)
    with sealed() as site.kubeconfigs_wanted:
        yield site
