//! What to paste into each engine to read one table. The settings are those of docs/engines.md and docs/delta-readers.md.

use sandur_catalog::gateway_paths::gateway_path;
use sandur_core::names::Identifier;
use serde_json::Value;

pub(super) const ICEBERG_ENGINES: &[Engine] = &[
    Engine { key: "pyiceberg", name: "PyIceberg", snippets: pyiceberg },
    Engine { key: "duckdb", name: "DuckDB", snippets: duckdb },
    Engine { key: "spark", name: "Spark", snippets: spark },
    Engine { key: "trino", name: "Trino", snippets: trino },
    Engine { key: "clickhouse", name: "ClickHouse", snippets: clickhouse },
];

pub(super) const DELTA_ENGINES: &[Engine] = &[
    Engine { key: "deltalake", name: "deltalake", snippets: deltalake },
    Engine { key: "polars", name: "Polars", snippets: polars },
    Engine { key: "duckdb-delta", name: "DuckDB", snippets: duckdb_delta },
];

pub(super) struct Engine {
    /// In the page's address.
    pub key: &'static str,
    pub name: &'static str,
    pub snippets: fn(&Target) -> Vec<Snippet>,
}

pub(super) struct Target {
    /// The catalog's for an Iceberg engine, and the gateway's for a Delta reader.
    pub url: String,
    pub warehouse: String,
    pub table: Identifier,
    /// False under `--no-auth`, where an engine that tries to sign in may be refused.
    pub signs_in: bool,
}

pub(super) struct Snippet {
    pub label: &'static str,
    pub instruction: &'static str,
    pub text: String,
}

impl Target {
    fn token_url(&self) -> String {
        format!("{}/v1/oauth/tokens", self.url)
    }

    fn if_signing_in(&self, settings: String) -> String {
        if self.signs_in { settings } else { String::new() }
    }

    /// The namespace's levels, and then the table's name.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.table.namespace.levels().iter().chain([&self.table.name]).map(String::as_str)
    }

    /// For the engines in which a nested namespace is one schema, with dots in its name.
    fn schema_and_table(&self) -> String {
        format!("{}.{}", quoted('"', &self.table.namespace.to_string()), quoted('"', &self.table.name))
    }

    fn gateway_path(&self) -> String {
        gateway_path(&self.warehouse, &self.table)
    }

    fn has_tls(&self) -> bool {
        self.url.starts_with("https:")
    }
}

/// A string or a name in SQL, where a quote inside it is doubled.
fn quoted(quote: char, text: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}

fn sql(text: &str) -> String {
    quoted('\'', text)
}

/// Python reads a JSON string as the same text.
fn python(text: &str) -> String {
    Value::from(text).to_string()
}

fn pyiceberg(target: &Target) -> Vec<Snippet> {
    let sign_in = target.if_signing_in(format!(
        r#"
    credential="MY_ID:MY_SECRET",
    **{{"oauth2-server-uri": {}}},"#,
        python(&target.token_url())
    ));
    let text = format!(
        r#"from pyiceberg.catalog import load_catalog

catalog = load_catalog(
    "sandur",
    type="rest",
    uri={url},
    warehouse={warehouse},{sign_in}
)
table = catalog.load_table(({names}))
rows = table.scan(limit=100).to_arrow()
print(rows)"#,
        url = python(&target.url),
        warehouse = python(&target.warehouse),
        names = target.names().map(python).collect::<Vec<_>>().join(", "),
    );
    vec![Snippet {
        label: "Python",
        instruction: "Install pyiceberg[pyarrow], and run this in Python.",
        text,
    }]
}

fn duckdb(target: &Target) -> Vec<Snippet> {
    let sign_in = if target.signs_in {
        let token_url = sql(&target.token_url());
        format!("CLIENT_ID 'MY_ID',\n    CLIENT_SECRET 'MY_SECRET',\n    OAUTH2_SERVER_URI {token_url}")
    } else {
        "AUTHORIZATION_TYPE 'none'".to_owned()
    };
    let text = format!(
        "ATTACH {warehouse} AS sandur (
    TYPE iceberg,
    ENDPOINT {url},
    {sign_in}
);
SELECT * FROM sandur.{table} LIMIT 100;",
        warehouse = sql(&target.warehouse),
        url = sql(&target.url),
        table = target.schema_and_table(),
    );
    vec![Snippet {
        label: "SQL",
        instruction: "Install the extensions iceberg and httpfs, and run this.",
        text,
    }]
}

fn spark(target: &Target) -> Vec<Snippet> {
    let sign_in = target.if_signing_in(format!(
        "
spark.sql.catalog.sandur.credential=MY_ID:MY_SECRET
spark.sql.catalog.sandur.oauth2-server-uri={}",
        target.token_url()
    ));
    let settings = format!(
        "spark.sql.extensions=org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions
spark.sql.catalog.sandur=org.apache.iceberg.spark.SparkCatalog
spark.sql.catalog.sandur.type=rest
spark.sql.catalog.sandur.uri={url}
spark.sql.catalog.sandur.warehouse={warehouse}{sign_in}
spark.sql.catalog.sandur.header.X-Iceberg-Access-Delegation=vended-credentials
spark.sql.catalog.sandur.cache-enabled=false",
        url = target.url,
        warehouse = target.warehouse,
    );
    let table = target.names().map(|name| quoted('`', name)).collect::<Vec<_>>().join(".");
    let instruction =
        "Put this in spark-defaults.conf. Spark needs iceberg-spark-runtime and, for S3, iceberg-aws-bundle.";
    vec![Snippet { label: "Settings", instruction, text: settings }, query(&table)]
}

fn trino(target: &Target) -> Vec<Snippet> {
    let mut settings = format!(
        "connector.name=iceberg
iceberg.catalog.type=rest
iceberg.rest-catalog.uri={url}
iceberg.rest-catalog.warehouse={warehouse}",
        url = target.url,
        warehouse = target.warehouse,
    );
    if target.signs_in {
        settings.push_str("\niceberg.rest-catalog.security=OAUTH2");
        settings.push_str("\niceberg.rest-catalog.oauth2.credential=MY_ID:MY_SECRET");
    }
    // Trino 434 knows neither setting, and refuses what it doesn't know. So each is there only for a name that needs it.
    if target.table.namespace.levels().len() > 1 {
        settings
            .push_str("\n# For the nested namespace. Older releases of Trino, such as 434, don't have this.");
        settings.push_str("\niceberg.rest-catalog.nested-namespace-enabled=true");
    }
    if target.names().any(|name| name.contains(char::is_uppercase)) {
        settings.push_str("\n# For the capital letters in the name. This needs Trino 465 or later.");
        settings.push_str("\niceberg.rest-catalog.case-insensitive-name-matching=true");
    }
    let instruction =
        "Save this as etc/catalog/sandur.properties, and add the address and the keys of your store.";
    vec![Snippet { label: "Settings", instruction, text: settings }, query(&target.schema_and_table())]
}

fn query(table: &str) -> Snippet {
    let text = format!("SELECT * FROM sandur.{table} LIMIT 100;");
    Snippet { label: "SQL", instruction: "Then query the table.", text }
}

fn clickhouse(target: &Target) -> Vec<Snippet> {
    let sign_in = target.if_signing_in(format!(
        ", catalog_credential = 'MY_ID:MY_SECRET',\n    oauth_server_uri = {}",
        sql(&target.token_url())
    ));
    let text = format!(
        "SET allow_experimental_database_iceberg = 1;
CREATE DATABASE sandur ENGINE = DataLakeCatalog({url})
SETTINGS catalog_type = 'rest', warehouse = {warehouse}{sign_in};
SELECT * FROM sandur.{table} LIMIT 100;",
        url = sql(&format!("{}/v1", target.url)),
        warehouse = sql(&target.warehouse),
        // A backslash escapes the next character here.
        table = quoted('"', &target.table.to_string().replace('\\', r"\\")),
    );
    vec![Snippet { label: "SQL", instruction: "Run this in ClickHouse.", text }]
}

fn storage_options(target: &Target) -> String {
    format!(
        r#"options = {{
    "AWS_ENDPOINT_URL": {url},{allow_http}
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "MY_KEY_ID",
    "AWS_SECRET_ACCESS_KEY": "MY_KEY_SECRET",
}}"#,
        url = python(&target.url),
        allow_http = if target.has_tls() { "" } else { "\n    \"AWS_ALLOW_HTTP\": \"true\"," },
    )
}

fn deltalake(target: &Target) -> Vec<Snippet> {
    let text = format!(
        r#"from deltalake import DeltaTable, QueryBuilder

{options}
table = DeltaTable({path}, storage_options=options)
rows = QueryBuilder().register("t", table).execute("SELECT * FROM t LIMIT 100").read_all()
print(rows)"#,
        options = storage_options(target),
        path = python(&target.gateway_path()),
    );
    vec![Snippet { label: "Python", instruction: "Install deltalake, and run this in Python.", text }]
}

fn polars(target: &Target) -> Vec<Snippet> {
    let text = format!(
        "import polars as pl

{options}
rows = pl.scan_delta({path}, storage_options=options).head(100).collect()
print(rows)",
        options = storage_options(target),
        path = python(&target.gateway_path()),
    );
    vec![Snippet {
        label: "Python",
        instruction: "Install polars and deltalake, and run this in Python.",
        text,
    }]
}

fn duckdb_delta(target: &Target) -> Vec<Snippet> {
    let text = format!(
        "CREATE SECRET (
    TYPE s3,
    SCOPE {bucket},
    ENDPOINT {endpoint},
    URL_STYLE 'path',
    USE_SSL {has_tls},
    REGION 'us-east-1',
    KEY_ID 'MY_KEY_ID',
    SECRET 'MY_KEY_SECRET'
);
SELECT * FROM delta_scan({path}) LIMIT 100;",
        bucket = sql(&format!("s3://{}", target.warehouse)),
        endpoint = sql(target.url.rsplit("://").next().unwrap_or_default()),
        has_tls = target.has_tls(),
        path = sql(&target.gateway_path()),
    );
    vec![Snippet {
        label: "SQL",
        instruction: "Install the extensions delta and httpfs, and run this.",
        text,
    }]
}

#[cfg(test)]
mod tests {
    use sandur_core::names::NamespaceName;

    use super::*;

    /// The browser's tests run the other engines' snippets.
    #[test]
    fn names_are_quoted_as_each_dialect_wants() {
        let namespace = NamespaceName::from_path("a\u{1f}B").unwrap();
        let table = Identifier::new(namespace, r#"x"`\y"#.to_owned()).unwrap();
        let target = Target {
            url: "https://lake.example".to_owned(),
            warehouse: "default".to_owned(),
            table,
            signs_in: true,
        };
        assert_eq!(spark(&target)[1].text, r#"SELECT * FROM sandur.`a`.`B`.`x"``\y` LIMIT 100;"#);
        assert_eq!(trino(&target)[1].text, r#"SELECT * FROM sandur."a.B"."x""`\y" LIMIT 100;"#);
        assert!(trino(&target)[0].text.contains("nested-namespace-enabled=true"));
        assert!(
            trino(&target)[0].text.ends_with("\niceberg.rest-catalog.case-insensitive-name-matching=true")
        );
        assert!(clickhouse(&target)[0].text.ends_with(r#"sandur."a.B.x""`\\y" LIMIT 100;"#));
        assert!(!storage_options(&target).contains("HTTP"));
    }
}
