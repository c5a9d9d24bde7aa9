import os

import django

from berth.server.handler import Handler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "berth.settings")
django.setup(set_prefix=False)
application = Handler()
