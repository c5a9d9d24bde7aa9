from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.generic import RedirectView
from django.views.i18n import set_language

from web.views import accounts, jobs, submit, tokens

urlpatterns = [
    path("", submit.new_job, name="new-job"),
    path("preview", submit.preview, name="new-job-preview"),
    path("jobs", jobs.job_list, name="jobs"),
    path("jobs/<int:id>", jobs.job_page, name="job"),
    path("jobs/<int:id>/cancel", jobs.cancel, name="job-cancel"),
    path("tokens", tokens.token_list, name="tokens"),
    path("tokens/<int:id>/revoke", tokens.revoke, name="token-revoke"),
    path("sign-in", accounts.SignInView.as_view(), name="sign-in"),
    path("sign-out", LogoutView.as_view(), name="sign-out"),
    path("set-password/<uidb64>/<token>", accounts.SetPasswordView.as_view(), name="set-password"),
    path("language", set_language, name="set_language"),
    path("favicon.ico", RedirectView.as_view(url="/static/web/favicon.svg")),
]
