"""The administrators' routes for what a site file cannot do: password links, tokens, lock-outs and stuck jobs."""

from django.http import Http404
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api import NewToken, TokenBody, TokenDetailView, TokenList, TokenSummary
from accounts.authentication import caller
from accounts.models import FailedSignIn, Token, User
from accounts.services import password_link, password_link_days, user_find
from accounts.sign_in.lockouts import attempted_username, lockout_lift, lockouts
from accounts.tokens import token_create, token_revoke
from core.api.serializers import ResponseSerializer
from core.api.views import APIView, ConditionalView, IsAdministrator
from core.idempotency.decorators import idempotent
from jobs.actions.controls import job_control, jobs_abandon_pods
from jobs.api.serializers import JobDetail
from jobs.api.views import visible_job


class PasswordLink(ResponseSerializer):
    link = serializers.URLField(help_text="Pass it on to the user. It sets a password once.")
    days = serializers.IntegerField(help_text="How many days the link is valid.")


class PasswordLinkView(APIView):
    permission_classes = [IsAdministrator]

    @idempotent
    @extend_schema(request=None, responses=PasswordLink)
    def post(self, request: Request, user: str) -> Response:
        """For administrators: a one-time link that invites a new user, or resets a password. It ends earlier links."""
        link = password_link(_get_user(user))
        return Response(PasswordLink({"link": link, "days": password_link_days()}).data)


class UserTokenListView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(operation_id="users_tokens_list", responses=TokenList)
    def get(self, request: Request, user: str) -> Response:
        """For administrators: a user's API tokens."""
        return Response(TokenList({"results": _get_user(user).tokens.with_confirmation()}).data)

    @idempotent
    @extend_schema(request=TokenBody, responses={201: NewToken})
    def post(self, request: Request, user: str) -> Response:
        """For administrators: issue a user an API token. It lasts no longer than the token that asks for it."""
        owner, body = _get_user(user), TokenBody(data=request.data)
        body.is_valid(raise_exception=True)
        parent = request.auth if isinstance(request.auth, Token) else None
        token, secret = token_create(user=owner, signed_in_with=parent, **body.validated_data)
        return Response({**TokenSummary(token).data, "token": secret}, status=201)


class UserTokenDetailView(ConditionalView):
    permission_classes = [IsAdministrator]
    etag_fields = TokenDetailView.etag_fields

    def find(self, request: Request, user: str, id: int) -> Token:
        return get_object_or_404(_get_user(user).tokens.with_confirmation(), pk=id)

    @extend_schema(responses=TokenSummary)
    def get(self, request: Request, user: str, id: int) -> Response:
        """For administrators: one of a user's API tokens."""
        return Response(TokenSummary(self.row).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, user: str, id: int) -> Response:
        """For administrators: revoke a user's API token."""
        token_revoke(token=self.row)
        return Response(status=204)


def _get_user(name: str) -> User:
    if user := user_find(name):
        return user
    raise Http404


class Lockout(ResponseSerializer):
    user = serializers.CharField(source="name", help_text="The name that was tried, in lower case. It need not exist.")
    address = serializers.CharField(allow_null=True)
    until = serializers.DateTimeField(help_text="The lock-out ends by this time.")


class LockoutList(ResponseSerializer):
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
        return attempted_username(request, {"username": user})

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


class AbandonPodsView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(request=None, responses=JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """For administrators: give back the quota of a job that is stuck stopping. Its pods may still exist."""
        job_control(jobs_abandon_pods, job=visible_job(request, id), by=caller(request), alone=True)
        return Response(JobDetail.of(visible_job(request, id), reader=caller(request)))
