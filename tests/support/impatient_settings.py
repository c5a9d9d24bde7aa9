"""These are Berth's own settings, with the web server's limits so low that a test can reach them."""

from berth.settings import *  # noqa: F403

BERTH_CONNECTIONS = 20
BERTH_ARRIVING_BYTES = 5 * 2**19
BERTH_HEADER_SECONDS = BERTH_BODY_SECONDS = BERTH_SEND_SECONDS = 5
