from django.urls import path

from web.notices.views import notice_settings

urlpatterns = [path("notices", notice_settings, name="notices")]
