"""Signing in and out, with a secret and at a real OIDC provider."""

from contextlib import closing

from playwright.sync_api import expect

from harness.browser import table_page
from harness.oidc_provider import CLIENT_ID, CLIENT_SECRET, SignInProvider
from harness.paths import CHECKOUT
from harness.process import free_port


def test_a_secret_leads_to_the_page_that_was_asked_for_until_one_signs_out(open_console, console_sandur):
    console = open_console(console_sandur)
    page = console.page
    page.goto(console_sandur.url)
    expect(console.heading).to_have_text("Sign in")
    console.check("sign-in")

    console.open(table_page("lake.orders"))
    console.sign_in("admin:wrong")
    expect(console.error).to_contain_text("Unknown client or wrong secret")
    expect(page.get_by_label("Client id")).to_have_value("admin")
    expect(page.get_by_label("Secret")).to_have_value("")
    console.check("sign-in-refused")

    console.sign_in(console_sandur.credential)
    expect(console.heading).to_have_text("orders")
    assert page.evaluate("() => document.cookie") == ""
    console.button("Sign out").click()
    expect(console.notice).to_have_text("You are signed out")
    console.open(table_page("lake.orders"))
    expect(console.heading).to_have_text("Sign in")


def test_a_person_signs_in_at_the_provider_and_gets_the_roles_of_their_token(open_console, start_sandur, tmp_path):
    port = free_port()
    server = start_sandur(
        "--path-prefix=/catalog",
        f"--mount=lake={CHECKOUT}/examples/lake",
        f"--oidc-issuer=http://127.0.0.1:{port}",
        "--oidc-audience=sandur",
        f"--oidc-client-id={CLIENT_ID}",
        env={"SANDUR_OIDC_CLIENT_SECRET": CLIENT_SECRET},
    )
    server.load("lake.orders")
    server.load("lake.customers")
    server.call("POST", "/admin/v1/roles", {"name": "analysts"})
    grant = {"role": "analysts", "level": "read", "warehouse": "default", "namespace": ["lake"], "table": "orders"}
    server.call("POST", "/admin/v1/grants", grant)
    console = open_console(server)

    def sign_in_as(account):
        console.button("Continue with 127.0.0.1").click()
        console.page.get_by_label("Account").fill(account)
        console.button("Allow").click()

    with closing(SignInProvider(tmp_path, port, f"{console.url}sign-in/callback", {"ada": ["analysts"]})):
        console.open("warehouses/default/namespaces/lake")
        console.check("sign-in-provider")
        sign_in_as("")
        expect(console.error).to_contain_text("The provider refused the sign-in: No account")
        sign_in_as("ada")
        expect(console.link("orders")).to_be_visible()

    expect(console.link("customers")).to_have_count(0)
    expect(console.page.get_by_role("complementary")).to_contain_text("ada at http://127.0.0.1")
    [record] = server.call("GET", "/admin/v1/audit?kind=sign-in&outcome=done&pageSize=1")["records"]
    assert record["actor"].startswith("ada at ")
