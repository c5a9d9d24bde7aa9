from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import FailedSignIn
from accounts.sign_in.lockouts import lockout_lift, lockouts, name_tried
from core.api.conditional import ConditionalView
from core.api.permissions import IsAdministrator
from core.api.serializers import Shape
from core.api.views import APIView


class Lockout(Shape):
    user = serializers.CharField(source="name", help_text="The name that was tried, in lower case. It need not exist.")
    address = serializers.CharField(allow_null=True)
    until = serializers.DateTimeField(help_text="It ends by this time.")


class LockoutList(Shape):
    results = Lockout(many=True)


class LockoutListView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(operation_id="lockouts_list", responses=LockoutList)
    def get(self, request: Request) -> Response:
        """For administrators: who cannot sign in from where, after too many wrong passwords."""
        return Response(LockoutList({"results": lockouts()}).data)


class LockoutView(ConditionalView):
    permission_classes = [IsAdministrator]

    def find(self, request: Request, user: str) -> str:
        return name_tried(request, {"username": user})

    def lock(self) -> None:
        list(FailedSignIn.objects.select_for_update().filter(username=self.row))

    def state(self) -> object:
        return LockoutList({"results": [each for each in lockouts() if each.name == self.row]}).data

    @extend_schema(operation_id="lockouts_retrieve", responses=LockoutList)
    def get(self, request: Request, user: str) -> Response:
        """For administrators: from where one name cannot sign in."""
        return Response(self.state())

    @extend_schema(responses={204: None})
    def delete(self, request: Request, user: str) -> Response:
        """For administrators: let a name try again at once, from every address."""
        lockout_lift(name=user)
        return Response(status=204)
