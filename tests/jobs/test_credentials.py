import time

import pytest

from jobs.credentials import HIDDEN, hide_credentials, is_credential

RANDOM = "Zq3vN8kLw2Xy7RtB5mHc9JdF"
HEX = "0f3a9c1e7b5d2468ace013579bdf02468ace1357"
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n-----END OPENSSH PRIVATE KEY-----"


@pytest.mark.parametrize(
    "variable",
    [
        *(f"{name}=anything" for name in ("HF_TOKEN", "hf_token", "hfToken", "GITHUB_TOKEN_2", "TOKEN", "MY_SECRET")),
        *(f"{name}=hunter" for name in ("PGPASSWORD", "MYSQL_PWD", "DB_PASS", "OPENAI_API_KEY", "COMET_APIKEY")),
        "AWS_SECRET_ACCESS_KEY=/k3/abc+def",
        "DB_PASSWORD=123456",
        "DB_PASSWORD_PROD=hunter",
        "PINECONE_KEY=0f3a9c1e-7b5d-2468-ace0-13579bdf0246",
        f"WANDB_KEY={HEX}\n",
        "API_TOKEN=12345678901234567890",
        f"WANDB_KEY={HEX}",
        f"OBS_SK={RANDOM}",
        f"ANYTHING=hf_{RANDOM}",
        f"ANYTHING=sk-proj-{RANDOM}",
        f"AWS_ACCESS_KEY_ID=AKIA{'A2' * 8}",
        f"IDENTITY={KEY}",
        "HTTPS_PROXY=http://ada:hunter@proxy.example.com:3128",
        "REDIS_URL=redis://:hunter@cache",
        f"NOTIFY=https://hooks.slack.com/services/T000/B000/{RANDOM}",
        f"DATA=https://store.example.com/a.tar?X-Amz-Signature={HEX}",
        f"ARGS=--epochs 3 --hf-token {RANDOM}",
        f"DSN=host=db password={RANDOM}",
        f'CONFIG={{"api_key": "{RANDOM}"}}',
    ],
)
def test_these_are_credentials(variable):
    assert is_credential(*variable.split("=", 1))


@pytest.mark.parametrize(
    "variable",
    [
        *("LR=0.1", "MAX_TOKENS=512", "MAX_TOKEN=512", "MAX_NEW_TOKENS=4k", "TOTAL_TOKENS=300000000000000"),
        *("TOKENIZERS_PARALLELISM=false", "TOKENIZER=meta-llama/Llama-3.1-8B", "TOKEN_BUDGET=1e9", "PAD_TOKEN_ID=0"),
        *("EOS_TOKEN=</s>", "PAD_TOKEN=[PAD]", "USE_AUTH_TOKEN=true", "HF_TOKEN=", "HF_TOKEN_PATH=/data/token"),
        *("SORT_KEY=eval_accuracy", "NUM_PASS=3", "FORWARD_PASS=2", "PWD=/data", "AUTHOR=ada", "KEYWORDS=cats"),
        *("GOOGLE_APPLICATION_CREDENTIALS=/data/account.json", "SECRET_NAME=wandb", "NUM_KEY_VALUE_HEADS=8"),
        f"COMMIT={HEX}",
        "TOKEN_POOLING=attention",
        "MODEL=sk-learn-baseline-with-a-long-name",
        "HTTPS_PROXY=http://proxy.example.com:3128",
        "REPOSITORY=ssh://git@example.com:22/team/code.git",
    ],
)
def test_these_are_not(variable):
    assert not is_credential(*variable.split("=", 1))


@pytest.mark.parametrize(
    ("command", "credential"),
    [
        ("export HF_TOKEN={}\npython train.py", "abcdefghij"),
        ("WANDB_API_KEY='{}' python train.py", HEX),
        ("wandb login {} && python train.py", HEX),
        ("python train.py --api-key {} --lr 0.1", RANDOM),
        ("python train.py --hf_token={} --lr 0.1", f"hf_{RANDOM}"),
        ("python -c 'login(token=\"{}\")'", RANDOM),
        ("git clone https://ada:{}@example.com/code.git", "hunter"),
        ("curl -H 'Authorization: Bearer {}' example.com", RANDOM),
        ("export DB_PASSWORD={}", "hunter2"),
        ("export DB_PASSWORD='{}'", "P@ss&word$123"),
        ('connect(password="{}")', "correct horse battery"),
        ("python train.py '--password={}'", "Tr0ub4dor&3"),
        ("python train.py --api-key \\\n  {}", RANDOM),
        ("os.environ['WANDB_API_KEY'] = '{}'", HEX),
        ("export WANDB_API_KEY=${{WANDB_API_KEY:-{}}}", HEX),
        ("setenv WANDB_API_KEY {}", HEX),
        ("export AWS_SECRET_ACCESS_KEY={}", f"/{HEX[1:]}"),
        ("curl -sL example.com -u ada:{}", "hunter"),
        ("git clone https://ada:{}@example.com/code.git", "p@ssword"),
        ("cat > key <<END\n{}\nEND", KEY),
    ],
)
def test_only_the_credential_in_a_command_is_hidden(command, credential):
    assert hide_credentials(command.format(credential)) == command.format(HIDDEN)


@pytest.mark.parametrize(
    "command",
    [
        'export HF_TOKEN="$MY_TOKEN" WANDB_API_KEY=$(cat ~/.wandb) TOKEN=`cat token`',
        "git clone https://ada:${PASSWORD}@example.com/code.git",
        "python train.py --max_tokens 100000000 --tokenizer bert-base-uncased --use_auth_token --output_dir out1",
        "python -c 'f(token=os.environ[\"T\"], api_key=args.api_key, pad_token=tokenizer2.eos_token)'",
        "python -c 'token = next_token; secret=generate1(3)'",
        f"git checkout {HEX}",
        "python train.py --token-pooling attention && rsync -u host:checkpoints .",
        'read -p "Password: " PASSWORD && docker login --password-stdin registry2',
    ],
)
def test_a_command_without_one_stays_as_it_is(command):
    assert hide_credentials(command) == command


@pytest.mark.parametrize("text", ["aa=" * 21_000, "TOKEN=" * 10_000, f"A_KEY={'a1' * 490}@ " * 60], ids=len)
def test_the_longest_command_is_searched_quickly(text):
    """A page of the job list has up to 500 commands."""
    began = time.process_time()
    for number in range(20):
        hide_credentials(f"{number} {text}")
    assert time.process_time() - began < 2
