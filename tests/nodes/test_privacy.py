"""Two users share a project, and a real kubelet fills in the variables."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth_client import Invalid
from tests.nodes.site import output, running

pytestmark = pytest.mark.nodes


def test_a_token_reaches_the_container_unchanged_and_a_teammate_sees_none_of_it(site):
    token, key = "t0ken$(HOME)$$ 'é\"", "the first line\nthe second line\n"
    site.clients["ada"].set_secret("DEPLOY_KEY", key)
    command = 'printf %s "$HF_TOKEN" | od -An -v -tx1 | tr -d " \n"; echo " $HF_TOKEN $LR"; printf %s "$DEPLOY_KEY"'
    job = site.submit(f"{command}; sleep 3", env={"HF_TOKEN": token, "LR": "0.1"}, secrets=["DEPLOY_KEY"])
    assert "t0ken" not in json.dumps(site.pods(running(job)))

    theirs = site.clients["bo"].job(job.id)
    assert output(theirs) == f"{token.encode().hex()} {'*' * len(token.encode())} 0.1\n{'*' * 14}\n{'*' * 15}\n"
    assert "t0ken" not in json.dumps(theirs.raw)


def test_of_different_jobs_sent_at_once_with_one_key_one_is_stored(site):
    def submit(number):
        try:
            return site.submit(f"echo {number}", idempotency_key="shared by mistake").command == f"echo {number}"
        except Invalid as error:
            return error.code

    with ThreadPoolExecutor(6) as clients:
        answers = list(clients.map(submit, range(6)))
    assert sorted(answers, key=str) == [True, *["idempotency_key_reused"] * 5]
