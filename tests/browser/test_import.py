import pytest
from playwright.sync_api import expect

from tests.browser.steps import submit

pytestmark = pytest.mark.browser


def test_a_script_is_put_right_imported_and_run(page, tmp_path):
    page.get_by_label("Image", exact=True).fill("python:3.12")
    page.get_by_role("button", name="Import a script").click()
    page.get_by_label("Paste the script").fill("#SBATCH -N 2-4\nls")
    page.get_by_role("button", name="Fill in the form").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Line 1: --nodes=2-4")
    expect(page.get_by_label("Paste the script")).to_have_value("#SBATCH -N 2-4\nls")

    file = tmp_path / "train.sbatch"
    file.write_bytes(b"#!/bin/bash\r\n#SBATCH --gres=gpu:t4:2 -t 90\r\n#SBATCH -q x\r\necho gpus $SLURM_GPUS\r\n")
    page.get_by_label("Paste the script").clear()
    page.get_by_label("Or choose a file").set_input_files(file)
    page.get_by_role("button", name="Fill in the form").click()
    expect(page.locator("#imported")).to_contain_text("Line 3: --qos=x")
    expect(page.get_by_label("Name", exact=True)).to_have_value("train")
    expect(page.locator("#summary")).to_contain_text("T4")
    submit(page)
    expect(page.locator("#settings")).to_contain_text("Slurm")
    expect(page.locator("main")).to_contain_text("gpus 2")
