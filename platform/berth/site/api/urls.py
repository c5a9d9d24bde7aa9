from django.urls import path

from berth.site.api import administration, site_file

urlpatterns = [
    path("site", site_file.SiteView.as_view()),
    path("site/<str:section>/<str:name>", site_file.EntryView.as_view()),
    path("users/<str:user>/password-link", administration.PasswordLinkView.as_view()),
    path("users/<str:user>/tokens", administration.UserTokenListView.as_view()),
    path("users/<str:user>/tokens/<int:id>", administration.UserTokenDetailView.as_view()),
    path("lockouts", administration.LockoutListView.as_view()),
    path("lockouts/<str:user>", administration.LockoutView.as_view()),
    path("jobs/<int:id>/abandon-pods", administration.AbandonPodsView.as_view()),
]
