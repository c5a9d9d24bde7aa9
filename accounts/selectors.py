from django.db.models import QuerySet
from django.utils.translation import gettext as _

from accounts.models import Membership, Project, Role, User
from berth.errors import InvalidField


def memberships_of(user: User) -> QuerySet[Membership]:
    return user.memberships.select_related("project").order_by("project__name")


def membership_in(user: User, project_name: str) -> Membership:
    """The same answer whether the project is someone else's or does not exist."""
    membership = memberships_of(user).filter(project__name=project_name).first()
    if membership is None:
        raise InvalidField("project", _("You are not a member of a project named %(name)s.") % {"name": project_name})
    return membership


def manages(user: User, project: Project) -> bool:
    return user.is_superuser or user.memberships.filter(project=project, role=Role.MANAGER).exists()
