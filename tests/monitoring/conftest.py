import pytest

METRICS_TOKEN = "for-the-scraper-0123456789"


@pytest.fixture
def metrics_token(settings):
    settings.BERTH_METRICS_TOKEN = METRICS_TOKEN
    return METRICS_TOKEN
