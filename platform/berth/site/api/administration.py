"""The administrators' routes for what a site file cannot do: password links, tokens, lock-outs and stuck jobs."""

from django.http import Http404
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.api import NewToken, TokenBody, TokenDetailView, TokenSummary, issue_token
from accounts.authentication import caller
from accounts.models import FailedSignIn, Token, User
from accounts.services import password_link, password_link_days, user_find
from accounts.sign_in.lockouts import attempted_username, lockout_lift, lockouts
from accounts.tokens import token_revoke
from core.api.serializers import ResponseSerializer, list_serializer
from core.api.views import AdministratorsView, ConditionalView
from core.idempotency.decorators import idempotent
from jobs.actions.controls import job_control, jobs_abandon_pods
from jobs.api.serializers import JobDetail
from jobs.api.views import visible_job


class PasswordLink(ResponseSerializer):
    link = serializers.URLField(help_text="Pass it on to the user. It sets a password once.")
    days = serializers.IntegerField(help_text="How many days the link is valid.")


class PasswordLinkView(AdministratorsView):
    @idempotent
    @extend_schema(request=None, responses=PasswordLink)
    def post(self, request: Request, user: str) -> Response:
        """For administrators: a one-time link that invites a new user, or resets a password. It ends earlier links."""
        return self.respond({"link": password_link(_get_user(user)), "days": password_link_days()})


class UserTokenListView(AdministratorsView):
    @extend_schema(operation_id="users_tokens_list", responses=list_serializer("TokenList", TokenSummary))
    def get(self, request: Request, user: str) -> Response:
        """For administrators: a user's API tokens."""
        return self.respond({"results": _get_user(user).tokens.with_confirmation()})

    @idempotent
    @extend_schema(request=TokenBody, responses={201: NewToken})
    def post(self, request: Request, user: str) -> Response:
        """For administrators: issue a user an API token. It lasts no longer than the token that asks for it."""
        return issue_token(request, _get_user(user), self.validated_body())


class UserTokenDetailView(AdministratorsView, ConditionalView):
    etag_fields = TokenDetailView.etag_fields

    def find(self, request: Request, user: str, id: int) -> Token:
        return get_object_or_404(_get_user(user).tokens.with_confirmation(), pk=id)

    @extend_schema(responses=TokenSummary)
    def get(self, request: Request, user: str, id: int) -> Response:
        """For administrators: one of a user's API tokens."""
        return self.respond(self.row)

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


class LockoutListView(AdministratorsView):
    @extend_schema(operation_id="lockouts_list", responses=list_serializer("LockoutList", Lockout))
    def get(self, request: Request) -> Response:
        """For administrators: who cannot sign in from where, after too many wrong passwords."""
        return self.respond({"results": lockouts()})


class LockoutView(AdministratorsView, ConditionalView):
    def find(self, request: Request, user: str) -> str:
        return attempted_username(request, {"username": user})

    def lock(self) -> None:
        list(FailedSignIn.objects.select_for_update().filter(username=self.row))

    def state(self) -> object:
        return {"results": Lockout([each for each in lockouts() if each.name == self.row], many=True).data}

    @extend_schema(operation_id="lockouts_retrieve", responses=list_serializer("LockoutList", Lockout))
    def get(self, request: Request, user: str) -> Response:
        """For administrators: from where one name cannot sign in."""
        return Response(self.state())

    @extend_schema(responses={204: None})
    def delete(self, request: Request, user: str) -> Response:
        """For administrators: let a name try again at once, from every address."""
        lockout_lift(name=user)
        return Response(status=204)


class AbandonPodsView(AdministratorsView):
    @extend_schema(request=None, responses=JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """For administrators: give back the quota of a job that is stuck stopping. Its pods may still exist."""
        job_control(jobs_abandon_pods, job=visible_job(request, id), by=caller(request), alone=True)
        return Response(JobDetail.serialize(visible_job(request, id), reader=caller(request)))
