import json

import pytest

pytestmark = pytest.mark.client


def test_a_secret_and_a_private_variable_reach_the_job_and_not_its_log(shell):
    shell.run("secret", "set", "WANDB_API_KEY", stdin="\ufefffrom-a-file\r\n")
    assert "WANDB_API_KEY" in shell.run("secret", "ls").stdout

    (file := shell.home / "job.yaml").write_text("command: echo $WANDB_API_KEY $HF_TOKEN $LR")
    options = ("--type", "T4", "--secret", "WANDB_API_KEY", "-e", "HF_TOKEN", "-e", "LR=0.1", "--follow")
    done = shell.run("submit", file, *options, HF_TOKEN="from-this-shell")
    assert done.stdout == f"{'*' * len('from-a-file')} {'*' * len('from-this-shell')} 0.1\n"
    assert "hidden from your teammates: HF_TOKEN." in done.stderr

    shell.run("secret", "rm", "WANDB_API_KEY")
    assert "WANDB_API_KEY" not in [each["name"] for each in json.loads(shell.run("secret", "ls", "--json").stdout)]
    assert "no secret named WANDB_API_KEY" in shell.run("secret", "rm", "WANDB_API_KEY", code=66).stderr


@pytest.mark.parametrize("words", [["NAME=the-value"], ["NAME", "the-value"]])
def test_a_value_on_the_command_line_is_refused_and_not_repeated(shell, words):
    told = shell.run("secret", "set", *words, code=2).stderr
    assert "pipe it in" in told
    assert "the-value" not in told


def test_a_wrong_name_is_not_blamed_on_an_option(shell):
    assert shell.run("secret", "set", "token", stdin="value", code=65).stderr.startswith("Error: Use capital letters")
