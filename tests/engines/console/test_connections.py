"""Adding, testing, editing and removing connections."""

from playwright.sync_api import expect

from harness.process import unique_name

CONNECTIONS = "/admin/v1/connections"


def field(console, label):
    """The one that shows. Those of the other ways to sign in are hidden."""
    return console.main.get_by_label(label, exact=True).filter(visible=True)


def choose(console, label):
    console.main.get_by_role("radio", name=label).check()


def unfold(console, title):
    console.main.locator("summary", has_text=title).click()


def test_an_s3_connection_is_added_after_a_refusal_edited_without_its_secret_tested_and_removed(console, minio):
    server, name, url = console.server, unique_name("lake"), f"{minio.new_bucket()}/tables"
    console.open("connections")
    console.link("New connection").click()
    field(console, "Name").fill(name)
    field(console, "Location").fill(url)
    field(console, "Endpoint").fill(minio.endpoint)
    field(console, "Access key id").fill(minio.access_key)
    field(console, "Secret access key").fill("not-the-secret")
    unfold(console, "Generated files and limits")
    field(console, "Largest file").fill("1,536")
    field(console, "Largest file: unit").select_option(label="MiB")
    console.button("Save connection").click()
    expect(console.error).to_contain_text(f"Cannot reach {url}")
    expect(field(console, "Endpoint")).to_have_value(minio.endpoint)
    assert "not-the-secret" not in console.page.content()
    console.check("link-connection-refused")

    field(console, "Secret access key").fill(minio.secret_key)
    console.button("Save connection").click()
    expect(console.notice).to_have_text(f"Tested and saved {name}")
    saved = server.call("GET", f"{CONNECTIONS}/{name}")
    assert saved["s3"] == {"endpoint": minio.endpoint, "access-key-id": minio.access_key}
    assert saved["max-file-bytes"] == 1536 << 20

    console.link("Edit").click()
    console.main.get_by_role("checkbox", name="Read-only").check()
    assert minio.secret_key not in console.page.content()
    console.button("Save connection").click()
    expect(console.heading).to_have_text(name)
    assert server.call("GET", f"{CONNECTIONS}/{name}") == {**saved, "read-only": True}
    console.button("Test").click()
    expect(console.notice).to_have_text("The connection works")
    console.check("link-connection")

    console.open("connections")
    expect(console.row(name)).to_contain_text("Access keys")
    console.check("link-connections")
    console.link(name).click()
    console.link("Remove").click()
    console.page.get_by_label("to confirm").fill(name)
    console.check("link-connection-remove")
    console.button("Remove connection").click()
    expect(console.notice).to_have_text(f"Removed {name}")
    assert server.request("GET", f"{CONNECTIONS}/{name}").status_code == 404


def test_an_edit_keeps_what_the_form_does_not_show_and_a_new_sign_in_replaces_the_old(console, azurite):
    server, name = console.server, unique_name("azure")
    url = f"abfss://{azurite.new_container()}@{azurite.account}.dfs.core.windows.net/lake"
    azure = {"endpoint": azurite.endpoint, "account-key": azurite.account_key, "authority-host": azurite.endpoint}
    body = {"name": name, "url": url, "max-file-bytes": 1_000_001, "azure": azure}
    saved = server.call("POST", CONNECTIONS, body)

    console.open(f"connections/{name}/edit")
    expect(field(console, "Key")).to_be_visible()
    expect(field(console, "Authority host")).to_have_count(0)
    field(console, "Timeout").fill("45")
    console.button("Save connection").click()
    expect(console.notice).to_have_text(f"Tested and saved {name}")
    assert server.call("GET", f"{CONNECTIONS}/{name}") == {**saved, "timeout-seconds": 45}

    console.link("Edit").click()
    choose(console, "Service principal")
    expect(field(console, "Key")).to_have_count(0)
    field(console, "Tenant id").fill("example.test")
    field(console, "Client id").fill("sandur")
    field(console, "Client secret").fill("secret")
    console.main.get_by_role("checkbox", name="Save without a test").check()
    console.check("link-connection-edit")
    console.button("Save connection").click()
    expect(console.notice).to_have_text(f"Saved {name} without a test")
    principal = {"sign-in": "service-principal", "tenant-id": "example.test", "client-id": "sandur"}
    assert server.call("GET", f"{CONNECTIONS}/{name}")["azure"] == {**saved["azure"], **principal}

    console.link("Edit").click()
    choose(console, "Account key")
    field(console, "Key").fill(azurite.account_key)
    console.button("Save connection").click()
    expect(console.notice).to_have_text(f"Tested and saved {name}")
    assert server.call("GET", f"{CONNECTIONS}/{name}")["azure"] == {
        "sign-in": "account-key",
        "endpoint": azurite.endpoint,
    }
    server.call("DELETE", f"{CONNECTIONS}/{name}")


def test_onelake_and_gcs_have_fields_of_their_own(console, azurite):
    name = unique_name("fabric")
    console.open("new-connection?store=gcs")
    field(console, "Name").fill(name)
    field(console, "Location").fill("gs://bucket/lake")
    field(console, "Key").fill("no key file")
    unfold(console, "Service")
    field(console, "Endpoint").fill(azurite.endpoint)
    console.button("Save connection").click()
    expect(console.error).to_contain_text("not the text of a JSON key file")

    console.link("OneLake").click()
    typed = {
        "Workspace": "Sales",
        "Lakehouse": "gold",
        "Name": name,
        "Tenant id": "example.test",
        "Client id": "sandur",
    }
    for label, text in {**typed, "Client secret": "secret", "Authority host": azurite.endpoint}.items():
        field(console, label).fill(text)
    unfold(console, "Service")
    field(console, "Endpoint").fill(azurite.endpoint)
    console.main.get_by_role("checkbox", name="Save without a test").check()
    console.button("Save connection").click()
    expect(console.notice).to_have_text(f"Saved {name} without a test")
    saved = console.server.call("GET", f"{CONNECTIONS}/{name}")
    assert saved["url"] == "abfss://Sales@onelake.dfs.fabric.microsoft.com/gold.Lakehouse"
    assert saved["azure"]["sign-in"] == "service-principal"
    console.server.call("DELETE", f"{CONNECTIONS}/{name}")


def test_a_reader_of_a_connection_can_only_test_it(open_console, console_sandur, tmp_path):
    server, reader, folder = console_sandur, unique_name("reader"), tmp_path / "lake"
    folder.mkdir()
    name = server.connect(folder)
    server.call("POST", "/admin/v1/roles", {"name": reader})
    client = server.call("POST", "/admin/v1/clients", {"name": reader, "roles": [reader]})
    server.call("POST", "/admin/v1/grants", {"role": reader, "level": "read", "connection": name})
    console = open_console(server, f"{reader}:{client['client-secret']}")
    console.open("connections")
    expect(console.main.get_by_role("link")).to_have_text([name])
    console.link(name).click()
    folder.rmdir()
    console.button("Test").click()
    expect(console.error).to_contain_text("does not exist")
    expect(console.main.get_by_role("link")).to_have_count(0)
    console.open(f"connections/{name}/edit")
    expect(console.error).to_contain_text("Only an administrator")
    server.call("DELETE", f"{CONNECTIONS}/{name}")
