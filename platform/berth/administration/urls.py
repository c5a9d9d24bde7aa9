from django.urls import path

from berth.administration import entries, jobs, lockouts, users
from berth.site.api import SiteView

urlpatterns = [
    path("site", SiteView.as_view()),
    path("site/<str:section>/<str:name>", entries.EntryView.as_view()),
    path("users/<str:user>/password-link", users.PasswordLinkView.as_view()),
    path("users/<str:user>/tokens", users.UserTokenListView.as_view()),
    path("users/<str:user>/tokens/<int:id>", users.UserTokenDetailView.as_view()),
    path("lockouts", lockouts.LockoutListView.as_view()),
    path("lockouts/<str:user>", lockouts.LockoutView.as_view()),
    path("jobs/<int:id>/abandon-pods", jobs.AbandonPodsView.as_view()),
]
