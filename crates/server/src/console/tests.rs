//! Uses every macro, so that each is compiled, and shows that none lets text become markup.

use askama::Template;
use sandur_core::error::Error;
use serde_json::json;

use super::address::Url;
use super::filters;
use super::form::Form;
use super::icon::Icon;
use super::json_view::JsonView;
use super::parts::{Badge, Failure, Link, Tone};

const MARKUP: &str = "\"'><b>&";

#[derive(Template)]
#[template(path = "every_macro.html")]
struct EveryMacro {
    text: &'static str,
    url: Url,
    links: Vec<Link>,
    pairs: Vec<(String, String)>,
    badge: Badge,
    json: JsonView,
    number: i64,
    total: Option<i64>,
    form: Form,
}

fn form_with(fields: &[(&str, &str)]) -> Form {
    Form::new(Url::home(), "token".to_owned(), serde_urlencoded::to_string(fields).unwrap().as_bytes())
        .unwrap()
}

#[test]
fn text_stays_text_in_every_macro_and_a_form_keeps_all_but_its_secrets() {
    let mut form = form_with(&[("name", MARKUP), ("notes", MARKUP), ("level", "b"), ("secret", "hunter2")]);
    form.failure = Some(Failure::new(form.blame("name", Error::invalid(MARKUP)), MARKUP));
    let url = Url::parse(MARKUP).unwrap();
    let page = EveryMacro {
        text: MARKUP,
        links: vec![Link::new(MARKUP, url.clone())],
        url,
        pairs: vec![(MARKUP.to_owned(), MARKUP.to_owned()), ("b".to_owned(), "B".to_owned())],
        badge: Badge::new(MARKUP, Tone::Good),
        json: JsonView::new(&json!({MARKUP: [{MARKUP: MARKUP}], "list": [MARKUP]})),
        number: i64::MAX,
        total: None,
        form,
    };
    let html = page.render().unwrap();
    assert!(!html.contains("<b>") && !html.contains("\"'") && !html.contains("hunter2"), "{html}");
    for part in [
        r#"value="&#34;&#39;&#62;&#60;b&#62;&#38;""#,
        r#"aria-invalid="true""#,
        r#"<option value="b" selected>"#,
        r#"value="b" checked"#,
        r#"<span class="badge good">"#,
        "9,223,372,036,854,775,807",
    ] {
        assert!(html.contains(part), "{part} is not in {html}");
    }
}

#[test]
fn json_shows_ids_as_they_are_and_counts_in_groups() {
    let result = json!({"snapshot-id": 9_007_199_254_740_993_i64, "files": [{"added-bytes": 1_572_864}]});
    let html = JsonView::new(&result).render().unwrap();
    for part in
        ["Snapshot id", "9007199254740993", "<th scope=\"col\">Added bytes</th>", "1,572,864", "1.5 MiB"]
    {
        assert!(html.contains(part), "{part} is not in {html}");
    }
}

#[test]
fn fields_are_read_as_people_type_them() {
    let form =
        form_with(&[("n", " 1,000 "), ("half", "1,5"), ("pick", "a"), ("pick", "b"), ("text", "a\r\nb")]);
    assert_eq!(form.integer::<u32>("n").unwrap(), Some(1000));
    assert_eq!(form.integer::<u32>("absent").unwrap(), None);
    assert!(form.integer::<u32>("half").is_err() && form.integer::<u8>("n").is_err());
    assert_eq!(form.values("pick"), ["a", "b"]);
    assert_eq!(form.value("text"), "a\nb");
    assert!(Form::new(Url::home(), String::new(), "a&".repeat(20_001).as_bytes()).is_err());
}
