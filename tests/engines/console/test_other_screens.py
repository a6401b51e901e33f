"""The screens that no other test passes by."""

from playwright.sync_api import expect

from harness.browser import namespace_page, table_page
from harness.process import unique_name

SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "one", "type": "int", "required": True}]}


def test_lists_and_forms_off_the_main_paths_are_accessible(console):
    name = console.server.new_namespace()
    console.server.call("POST", f"/v1/default/namespaces/{name}/tables", {"name": "t", "schema": SCHEMA})
    for path in ("problems", "warehouses/default/comparisons", "warehouses/default/new-namespace"):
        console.open(path)
        expect(console.error).to_have_count(0)
        console.check(f"other-{path.split('/')[-1]}", quick=True)

    console.open(f"{table_page(f'{name}.t')}/options")
    console.link("Add property").click()
    console.check("other-add-property", quick=True)

    console.open("me")
    console.link("Your keys").click()
    expect(console.link("New key")).to_be_visible()


def test_a_view_leads_to_its_grants_and_a_grant_is_revoked_on_each_kind_of_object(console):
    server, name, role = console.server, console.server.new_namespace(), unique_name("role")
    query = {"type": "sql", "dialect": "spark", "sql": "SELECT 1 AS one"}
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [name]}
    view = {"name": "v", "schema": SCHEMA, "view-version": {**version, "representations": [query]}}
    server.call("POST", f"/v1/default/namespaces/{name}/views", view)
    server.call("POST", "/admin/v1/roles", {"name": role})

    def revoke(kind, on):
        server.call("POST", "/admin/v1/grants", {"role": role, "level": "read", **on})
        console.page.reload()
        if kind in ("view", "warehouse"):
            console.check(f"other-{kind}-grants", quick=True)
        console.row(role).get_by_role("link", name="Revoke").click()
        expect(console.button("Revoke grant")).to_be_visible()
        console.check(f"other-{kind}-revoke", quick=True)
        console.button("Revoke grant").click()
        expect(console.notice).to_be_visible()
        assert server.call("GET", f"/admin/v1/grants?role={role}")["grants"] == []

    console.open(f"{namespace_page(name)}/views/v")
    console.main.get_by_text("Actions", exact=True).click()
    console.link("Grants").click()
    console.page.wait_for_url("**/views/v/grants")
    revoke("view", {"warehouse": "default", "namespace": [name], "view": "v"})
    console.open(f"{namespace_page(name)}/grants")
    revoke("namespace", {"warehouse": "default", "namespace": [name]})
    console.open("warehouses/default/grants")
    revoke("warehouse", {"warehouse": "default"})
    console.open("connections/mount-lake/grants")
    revoke("connection", {"connection": "mount-lake"})
