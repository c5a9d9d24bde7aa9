"""The set-up command and the requirements file, with real pip and a folder of wheels."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.manifests.bench import CORE
from tests.support.cluster_objects import node
from tests.support.lab import codes

pytestmark = pytest.mark.linux


def write_wheel(folder, name, version):
    """The package has a program of its own name, which prints the version."""
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = '{version}'\ndef main(): print('{name}', VERSION)\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{about}/RECORD", "".join(f"{path},,\n" for path in files))


@pytest.fixture
def image(bench):
    """Stands for an image with a virtual environment, which has pip, version 1 of `greet` and a program `launcher`."""
    folder = bench.runtime.shared("image")
    subprocess.run([sys._base_executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    write_wheel(folder, "greet", "1")
    zipfile.ZipFile(folder / "greet-1-py3-none-any.whl").extractall(packages)
    subprocess.run(["cp", "-rL", Path(sysconfig.get_path("purelib"), "pip"), packages], check=True)
    programs = {
        "launcher": "import greet; greet.main()",
        "pip": "from pip._internal.cli.main import main; exit(main())",
    }
    for name, text in programs.items():
        (folder / "venv/bin" / name).write_text(f"#!{folder}/venv/bin/python\n{text}\n")
        (folder / "venv/bin" / name).chmod(0o755)
    write_wheel(folder, "greet", "2")
    (folder / "my requirements.txt").write_text("greet==2\n")
    bench.runtime.image_env = {"PATH": f"{folder}/venv/bin:/usr/bin:/bin", "PIP_NO_CACHE_DIR": "1"}
    bench.runtime.image_env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_CONFIG_FILE": "/dev/null"}
    return folder


@pytest.mark.usefixtures("as_root")
def test_packages_are_installed_beside_the_images_for_any_user_id(bench, image):
    bench.grant("own", per_user=True)
    command = 'greet; launcher; python3 -c "import greet; greet.main()"; echo "$PIP_CACHE_DIR|${PIP_NO_CACHE_DIR-}"'
    listed = {"requirements": "my requirements.txt", "working_directory": str(image)}
    runs = [
        bench.start(command, run_as_user=54321, **listed),
        bench.start(command, setup="pip install greet==2", volumes=[]),
        bench.start(command, setup="source venv/bin/activate", env={"PATH": "/usr/bin:/bin"}, volumes=[], **listed),
    ]
    caches = [f"{bench.runtime.shared('own')}/owner/.cache/pip|", "|1", "|1"]
    for run, cache in zip(runs, caches, strict=True):
        assert run.finish().log().splitlines()[-4:] == [*["greet 2"] * 3, cache], run.log()
    assert subprocess.check_output([image / "venv/bin/launcher"], text=True) == "greet 1\n"


def test_the_command_gets_what_the_setup_exports_and_nothing_else(bench):
    setup = """
        export ADDED="a 'b'"$'\\n''export KEPT=$(c)' CHANGED=new PATH="/first:$PATH"
        unset GONE
        LOCAL=1 _job_path=/nowhere
        cd /
        trap 'echo left' EXIT
        [ -n "$#" ] && echo "arguments: $#"
    """
    command = 'printf "%s|" "$ADDED" "$CHANGED" "$KEPT" "${GONE-unset}" "${LOCAL-unset}" "${PATH%%:*}" "$PWD" "$@"'
    given = {"env": {"CHANGED": "old", "KEPT": "x\nexport _shell=y", "GONE": "1"}, "working_directory": "/tmp"}
    plain = bench.start(command, setup=setup, **given)
    script = bench.start(command, setup=setup, batch={"system": "pbs", "arguments": ["z"]}, **given)
    early = bench.start("echo $EARLY", setup="export EARLY=1; exit 0; false")
    printed = "a 'b'\nexport KEPT=$(c)|new|x\nexport _shell=y|unset|unset|/first|/tmp|"
    assert plain.finish().log() == f"berth: Running the set-up command.\narguments: 0\nleft\n{printed}"
    commands = script.finish().log().split("|")[-4]  # A script's own commands, such as module, come first on its PATH.
    assert (commands.endswith("/batch/bin"), script.log().endswith(f"{printed}z|".replace("/first", commands))) == (
        True,
        True,
    )
    assert early.finish().log().endswith("\n1\n")


def test_a_stop_reaches_the_setup_and_the_command_never_runs(bench):
    run = bench.start("echo ran", setup="trap 'echo stopped; exit 0' TERM; echo begun; sleep 60 & wait")
    run.until(lambda: "begun" in run.log())
    bench.api.delete(f"{CORE}/pods/{run.names[0]}")
    run.until(lambda: run.process().outcome())
    assert (run.log().splitlines()[1:], run.exit_code()) == (["begun", "stopped"], 143)


def test_a_failed_setup_is_told_from_a_failed_command(local_lab):
    lab = local_lab
    lab.load(node("a"))
    token = "hf_" + "a1" * 12
    jobs = {
        ("setup_failed", 7): lab.submit(command="echo ran", setup=f"T={token}\necho $T\nsh -c 'exit 7'\necho more"),
        ("setup_failed", 127): lab.submit(command="echo ran", setup="export PATH=/nowhere", requirements="r.txt"),
        ("worker_failed", 7): lab.submit(command="echo berth-setup-failed setup; exit 7", setup="true"),
    }
    ended = {expected: lab.run_until(job, "failed") for expected, job in jobs.items()}
    assert [(*codes(job), job["exitCode"]) for job in ended.values()] == list(jobs)
    first, second, _third = ended.values()
    assert "The set-up command failed on worker 0 with exit code 7" in first["reasons"][0]["message"]
    assert "The requirements could not be installed" in second["reasons"][0]["message"]
    log = lab.get(f"/jobs/{first['id']}/logs", "teammate").json()["text"]
    assert log.splitlines()[1:] == [
        "*" * len(token),
        "berth: The set-up failed with exit code 7, so the command does not run.",
    ]
    for path in ("", "/manifest"):
        assert token not in lab.get(f"/jobs/{first['id']}{path}", "teammate").text
