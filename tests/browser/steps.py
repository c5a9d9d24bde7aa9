"""What a user does on the form and the job page."""

import re

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def sign_in(page, demo, user):
    """Signs in on the page that the form redirects to, and waits for the form."""
    page.get_by_label("Username").fill(user)
    page.get_by_label("Password").fill(demo.passwords[user])
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(f"{demo.address}/new")


def pick(page, name):
    is_size = isinstance(name, str) and name[0].isdigit()  # A type's card can contain "amd64 Starts now".
    page.get_by_role("radio", name=name, exact=is_size and name.endswith("Starts now")).check()
    expect(page.locator("#refresh")).not_to_have_class("htmx-request")


def pick_type(page, name):
    pick(page, name)
    expect(page.locator("#summary")).to_contain_text(name)


def describe(page, name, command):
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Image", exact=True).fill("python:3.12")
    page.get_by_label("Command", exact=True).fill(command)


def submit(page, button="Submit job"):
    page.get_by_role("button", name=button).click()
    page.wait_for_url(re.compile(r"/jobs/\d+$"))


def cancel(page):
    page.get_by_role("button", name="Cancel job").click()
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.locator("#state")).to_have_text("Cancelled")


def section(page, name):
    return page.locator(f"#section-{name} summary")
