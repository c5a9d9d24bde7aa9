from importlib import import_module

from asgiref.sync import async_to_sync
from django.apps import apps
from django.contrib.sessions.models import Session
from django.test import Client

from accounts.models import User


def signed_in():
    client = Client()
    client.force_login(User.objects.create(username="ada"))
    return client, client.cookies["sessionid"].value


def answer_to(cookie):
    return Client(headers={"Cookie": f"sessionid={cookie}"}).get("/api/v1/me").status_code


def test_what_the_database_holds_signs_no_one_in(db):
    client, cookie = signed_in()
    stored = Session.objects.get().pk
    assert (answer_to(cookie), answer_to(stored)) == (200, 401)
    assert async_to_sync(type(client.session)(stored).aload)() == {}

    client.logout()
    assert (answer_to(cookie), Session.objects.count()) == (401, 0)


def test_a_session_from_before_the_upgrade_goes_on(db):
    _client, cookie = signed_in()
    Session.objects.update(session_key=cookie)
    for _twice in range(2):
        import_module("accounts.migrations.0004_hashed_session_keys").hash_keys(apps, None)
    assert answer_to(cookie) == 200
