from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.models import Project, User
from jobs.credentials import JobCopy, fields_for_copy


class JobTemplateQuerySet(models.QuerySet["JobTemplate"]):
    def visible_to(self, user: User) -> "JobTemplateQuerySet":
        ours = self.filter(project__in=user.memberships.values("project")).select_related("project", "user")
        return ours.filter(models.Q(user=user) | models.Q(shared=True))


class JobTemplate(models.Model):
    """A job to start from. It is checked against quotas and grants only when it is submitted."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="templates", verbose_name=_("project"))
    # Null once the author is deleted, which does not take the project's templates away.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="templates", verbose_name=_("saved by"))
    name = models.CharField(_("name"), max_length=100)
    shared = models.BooleanField(_("shared with the project"), default=False)
    job = models.JSONField(_("job"))  # As the API takes it, without the project. See jobs.credentials.
    updated_at = models.DateTimeField(_("changed"), default=timezone.now)

    objects = JobTemplateQuerySet.as_manager()

    class Meta:
        ordering = ["name", "pk"]
        verbose_name = _("job template")
        verbose_name_plural = _("job templates")

    def __str__(self) -> str:
        return self.name

    def copy_for(self, user: User) -> JobCopy:
        return fields_for_copy({**self.job, "project": self.project.name}, by_owner=user.pk == self.user_id)
