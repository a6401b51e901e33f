//! Forms, which are submitted to the API's own routes.

use super::*;
use crate::access::grant;

#[tokio::test]
async fn a_form_is_one_request_with_one_audit_record_and_has_its_effect_once() {
    let server = Site::new().await.start(&["--max-requests=1"]).await;
    let mut admin = Browser::of_admin(&server).await;
    let new = format!("{DEFAULT}/new-namespace");
    let token = admin.token().await;
    let fields = [("name", "ns"), ("comment", "Kept <here>")];

    assert_leads_to(&admin.post(&new, &token, &fields).await, NS);
    assert_eq!(
        audited(&server, "actor=admin&kind=change").await,
        ["change done POST /v1/default/namespaces"]
    );
    assert_holds(&admin.page(NS, 200).await, &["Created ns", "Kept &#60;here&#62;"]);
    assert!(!admin.page(NS, 200).await.contains("Created ns"));
    assert_leads_to(&admin.post(&new, &token, &fields).await, NS);

    let token = admin.token().await;
    let refused = admin.post(&new, &token, &fields).await;
    assert_eq!(refused.status, 409);
    let kept =
        ["Namespace already exists: ns", r#"value="ns""#, r#"value="Kept &#60;here&#62;""#, "aria-invalid"];
    assert_holds(&refused.text(), &kept);
    // As after going back to the form.
    assert_leads_to(&admin.post(&new, &token, &[("name", "ns2")]).await, &format!("{NS}2"));

    let drop = format!("{NS}/drop");
    let id = admin.object_id(&drop).await;
    let mistyped = admin.submit(&drop, &[("object-id", id.as_str()), ("confirmation", "n")]).await;
    assert_eq!(mistyped.status, 400);
    assert_holds(&mistyped.text(), &[id.as_str()]);
    server.get(&format!("{V1}/namespaces/ns")).await.ok();
    assert_leads_to(
        &admin.submit(&drop, &[("object-id", id.as_str()), ("confirmation", "ns")]).await,
        DEFAULT,
    );
    server.get(&format!("{V1}/namespaces/ns")).await.fails(404, "does not exist");
}

#[tokio::test]
async fn a_form_gets_the_apis_grants_and_its_denial_is_audited_once() {
    let server = Server::with_namespace().await;
    let mut reader = Browser::of_new_client(&server, "reader").await;
    grant(&server, "reader", "read", json!({"namespace": ["ns"]})).await;
    assert!(!reader.page(NS, 200).await.contains("/drop"));

    let drop = format!("{NS}/drop");
    let id = reader.object_id(&drop).await;
    let refused = reader.submit(&drop, &[("object-id", id.as_str()), ("confirmation", "ns")]).await;
    assert_eq!(refused.status, 403);
    assert_holds(
        &refused.text(),
        &[r#"reader has no <code class="term">manage</code> grant"#, refused.header("x-request-id")],
    );
    let denials = audited(&server, "actor=reader&outcome=denied").await;
    assert_eq!(denials, ["change denied DELETE /v1/default/namespaces/ns"]);
}

#[tokio::test]
async fn a_notice_that_the_server_did_not_make_is_not_shown() {
    let server = Server::start().await;
    let mut admin = Browser::of_admin(&server).await;
    assert_leads_to(&admin.submit(&format!("{DEFAULT}/new-namespace"), &[("name", "ns")]).await, NS);
    let (_, notice) = admin.cookies.iter_mut().find(|(name, _)| name.starts_with("sandur_notice")).unwrap();
    *notice = "Call-this-number".to_owned();
    let page = admin.page(NS, 200).await;
    assert!(!page.contains("Call-this-number") && !page.contains("Created"), "{page}");
}
