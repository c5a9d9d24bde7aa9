from django.db.models import QuerySet
from django.utils.translation import gettext as _

from accounts.models import Membership, Project, Role, User
from core.errors import Forbidden, InvalidField


def user_memberships(user: User) -> QuerySet[Membership]:
    return user.memberships.select_related("project").order_by("project__name")


def get_membership(user: User, project_name: str) -> Membership:
    """Raises the same error whether the project is someone else's or does not exist."""
    membership = user_memberships(user).filter(project__name=project_name).first()
    if membership is None:
        raise InvalidField("project", _("You are not a member of a project named %(name)s.") % {"name": project_name})
    return membership


def is_manager(user: User, project: Project) -> bool:
    return user.is_superuser or user.memberships.filter(project=project, role=Role.MANAGER).exists()


def visible_projects(user: User) -> QuerySet[Project]:
    return Project.objects.all() if user.is_superuser else Project.objects.filter(memberships__user=user)


def managed_projects(user: User) -> QuerySet[Project]:
    if user.is_superuser:
        return Project.objects.all()
    return Project.objects.filter(memberships__user=user, memberships__role=Role.MANAGER)


def require_manager(user: User, project: Project) -> None:
    if not is_manager(user, project):
        raise Forbidden("managers_only", _("Only a manager of the project can do this."))
