//! Changes JSON value by value, since few changes of its bytes get past the syntax.

use std::fs;
use std::sync::LazyLock;

use fastrand::Rng;
use serde_json::Value;

const EDGES: &str = r#"[0, 1, -1, 2, 3, 255, 1000, 500000, 65536, 2147483647, -2147483648, 4294967295,
    9223372036854775807, -9223372036854775808, 18446744073709551615, -0.0, 0.5, 1e308, "", true, null, [], {}]"#;

/// Every value in the target's accepted inputs, with its key.
static KNOWN: LazyLock<Vec<(String, Value)>> = LazyLock::new(|| {
    let mut known = vec![(String::new(), Value::Null)];
    let folder = format!("fuzz/inputs/{}/accepted", *crate::TARGET);
    for file in fs::read_dir(folder).unwrap() {
        let input = fs::read(file.unwrap().path()).unwrap();
        input.split(|&byte| byte == b'\n').filter_map(parse).for_each(|json| collect("", &json, &mut known));
    }
    known
});
static EDGE_VALUES: LazyLock<Vec<Value>> = LazyLock::new(|| serde_json::from_str(EDGES).unwrap());

fn parse(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text).ok().filter(|json: &Value| json.is_object() || json.is_array())
}

fn collect(key: &str, json: &Value, known: &mut Vec<(String, Value)>) {
    known.push((key.to_owned(), json.clone()));
    match json {
        Value::Array(items) => items.iter().for_each(|item| collect(&format!("{key}[]"), item, known)),
        Value::Object(members) => members.iter().for_each(|(key, value)| collect(key, value, known)),
        Value::String(text) => parse(text.as_bytes()).iter().for_each(|inner| collect("", inner, known)),
        _ => {}
    }
}

/// `None` leaves the change to libFuzzer.
pub fn one_line(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let rng = &mut Rng::with_seed(seed.into());
    let mut lines: Vec<_> = input.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    let line = rng.choice(&mut lines).filter(|_| rng.u8(..5) > 0)?;
    let mut json = parse(line)?;
    descend("", &mut json, rng);
    *line = json.to_string().into();
    Some(lines.join(&b'\n'))
}

fn descend(key: &str, json: &mut Value, rng: &mut Rng) {
    let goes_on = rng.u8(..8) > 0;
    match json {
        Value::Array(items) if goes_on && !items.is_empty() => {
            descend(&format!("{key}[]"), rng.choice(items).unwrap(), rng);
        }
        Value::Object(members) if goes_on && !members.is_empty() => {
            let (key, value) = rng.choice(members).unwrap();
            descend(key, value, rng);
        }
        Value::String(text) if goes_on && let Some(mut inner) = parse(text.as_bytes()) => {
            descend("", &mut inner, rng);
            *text = inner.to_string();
        }
        _ => change(key, json, rng),
    }
}

fn change(key: &str, json: &mut Value, rng: &mut Rng) {
    match (rng.u8(..6), json) {
        (0 | 1, Value::Array(items)) => {
            items.insert(rng.usize(..=items.len()), known(&format!("{key}[]"), rng))
        }
        (2, Value::Array(items)) if !items.is_empty() => drop(items.remove(rng.usize(..items.len()))),
        (0 | 1, Value::Object(members)) => members.extend(rng.choice(&*KNOWN).cloned()),
        (2, Value::Object(members)) => members.retain(|_, _| rng.u8(..4) > 0),
        (0..=2, Value::String(text)) => {
            let (mut bytes, size) = ([text.as_bytes(), &[0; 32]].concat(), text.len());
            let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, size, size + 32);
            *text = String::from_utf8_lossy(&bytes[..size]).into_owned();
        }
        (0, json) if let Some(number) = json.as_i64() => *json = number.wrapping_add(rng.i64(-2..=2)).into(),
        (1 | 3, json) => *json = rng.choice(&*EDGE_VALUES).unwrap().clone(),
        (_, json) => *json = known(key, rng),
    }
}

/// If possible, one that was seen under this key.
fn known(key: &str, rng: &mut Rng) -> Value {
    let alike: Vec<_> = KNOWN.iter().filter(|(known, _)| known == key).collect();
    rng.choice(alike).or_else(|| rng.choice(&*KNOWN)).unwrap().1.clone()
}
