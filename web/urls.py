from django.contrib.auth.views import LogoutView
from django.urls import include, path
from django.views.generic import RedirectView
from django.views.i18n import set_language

from jobs.controls import job_cancel, job_hold, job_release
from web.views import (
    accounts,
    controls,
    home,
    importing,
    job_templates,
    jobs,
    oidc,
    queue,
    quotas,
    secrets,
    submit,
    tokens,
)

urlpatterns = [
    path("", home.home, name="home"),
    path("new", submit.new_job, name="new-job"),
    path("new/preview", submit.preview, name="new-job-preview"),
    path("new/import", importing.import_file, name="new-job-import"),
    path("new/yaml", submit.preview_yaml, name="new-job-yaml"),
    path("templates", job_templates.template_list, name="templates"),
    path("templates/save", job_templates.save, name="template-save"),
    path("templates/<int:id>", submit.from_template, name="template"),
    path("templates/<int:id>/delete", job_templates.delete, name="template-delete"),
    path("jobs", jobs.job_list, name="jobs"),
    path("jobs/cancel", controls.cancel_selected, name="jobs-cancel"),
    path("jobs/<int:id>", jobs.job_page, name="job"),
    path("jobs/<int:id>/cancel", controls.control, {"action": job_cancel}, name="job-cancel"),
    path("jobs/<int:id>/hold", controls.control, {"action": job_hold}, name="job-hold"),
    path("jobs/<int:id>/release", controls.control, {"action": job_release}, name="job-release"),
    path("jobs/<int:id>/priority", controls.prioritise, name="job-priority"),
    path("jobs/<int:id>/correct", controls.correct, name="job-correct"),
    path("jobs/<int:id>/clone", submit.clone, name="job-clone"),
    path("jobs/<int:id>/yaml", jobs.job_yaml, name="job-yaml"),
    path("queue", queue.queue, name="queue"),
    path("", include("web.cluster.urls")),
    path("", include("web.notices.urls")),
    path("", include("web.usage.urls")),
    path("quotas", quotas.member_quotas, name="member-quotas"),
    path("secrets", secrets.secret_list, name="secrets"),
    path("secrets/<str:name>/delete", secrets.delete, name="secret-delete"),
    path("tokens", tokens.token_list, name="tokens"),
    path("tokens/<int:id>/revoke", tokens.revoke, name="token-revoke"),
    path("sign-in", accounts.SignInView.as_view(), name="sign-in"),
    path("sign-in/oidc", oidc.DepartureView.as_view(), name="oidc"),
    path("sign-in/oidc/callback", oidc.CallbackView.as_view(), name="oidc-callback"),
    path("password", accounts.PasswordChangeView.as_view(), name="password"),
    path("sign-out", LogoutView.as_view(), name="sign-out"),
    path("set-password/<uidb64>/<token>", accounts.SetPasswordView.as_view(), name="set-password"),
    path("language", set_language, name="set_language"),
    path("favicon.ico", RedirectView.as_view(url="/static/web/favicon.svg")),
]
