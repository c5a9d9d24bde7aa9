from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from accounts.models import Token, User
from accounts.tokens import token_find


def run(*arguments):
    printed = StringIO()
    call_command(*arguments, stdout=printed, stderr=StringIO())
    return printed.getvalue().splitlines()


@pytest.mark.parametrize("name", ["研究员", "Team.Lead", "x" * 150])
def test_an_invitation_sets_a_password_once(db, client, name):
    [link] = run("invite", name)
    assert not User.objects.get(username=name).has_usable_password()
    client.post(client.get(link).url, {"new_password1": "tall-green-door", "new_password2": "tall-green-door"})
    assert User.objects.get(username=name).check_password("tall-green-door")
    client.logout()
    assert not client.get(link).context["validlink"]


def test_inviting_again_keeps_what_is_not_given(db):
    run("invite", "chief", "--admin", "--email", "chief@example.com")
    run("invite", "chief")
    user = User.objects.get()
    assert (user.is_superuser, user.is_staff, user.email) == (True, True, "chief@example.com")


@pytest.mark.parametrize(("name", "cause"), [("Owner", "letter case"), ("a b", "valid username"), ("left", "active")])
def test_an_invitation_is_refused(db, name, cause):
    User.objects.bulk_create([User(username="owner"), User(username="left", is_active=False)])
    with pytest.raises(CommandError, match=cause):
        run("invite", name)


def test_tokens_come_in_the_order_asked(lab):
    tokens = [token_find(line) for line in run("token", "teammate", "owner", "--days", "2", "--name", "ci")]
    assert [(token.user.username, token.name) for token in tokens] == [("teammate", "ci"), ("owner", "ci")]
    assert round((tokens[0].expires_at - tokens[0].created_at).total_seconds() / 3600) == 48


@pytest.mark.parametrize(
    ("more", "cause"),
    [(["teamate"], "Did you mean teammate"), (["--days", "0"], "from 1 to"), (["--name", "x" * 101], "at most 100")],
)
def test_tokens_are_all_or_nothing(lab, more, cause):
    with pytest.raises(CommandError, match=cause):
        run("token", "owner", *more)
    assert not Token.objects.exists()
