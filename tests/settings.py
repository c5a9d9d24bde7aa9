import atexit
import os
import shutil
import tempfile

os.environ["BERTH_HOME"] = tempfile.mkdtemp(prefix="berth-tests-")
atexit.register(shutil.rmtree, os.environ["BERTH_HOME"], ignore_errors=True)
# A developer's own site must never be what the tests run against.
for name in ("DATABASE_URL", "REDIS_URL", "BERTH_URL", "KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(name, None)

from berth.settings import *  # noqa: E402, F403
from berth.settings import BERTH_HOME, DATABASES  # noqa: E402

# A file, not memory: tests with threads need SQLite's real locking.
DATABASES["default"]["TEST"] = {"NAME": str(BERTH_HOME / "test.db")}
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Spares each test client an index of all static files.
