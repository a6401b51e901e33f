apiVersion: v2
name: sandur
description: An Apache Iceberg REST catalog in which Delta tables load as Iceberg and Iceberg tables read as Delta
type: application
# Both follow Cargo.toml.
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.28.0-0"
keywords: [iceberg, delta, catalog, lakehouse]
