//! Makes the table that a request's rows are for, or links the one that is at its location.
//!
//! The table starts empty and the rows follow like any others, so that racing requests need no more than
//! one of them to succeed here.

use std::sync::Arc;

use sandur_catalog::shortcuts::Format;
use sandur_catalog::{Catalog, NewTableFolder, TableDefinition};
use sandur_core::clock::now_ms;
use sandur_core::error::{Error, Result, ensure};
use sandur_delta::table::{Definition, TRANSACTION_RETENTION};
use sandur_iceberg::create::NewTable;
use sandur_iceberg::partition::Transform;
use sandur_iceberg::properties::{DELETE_AFTER_COMMIT, EMPTY_AFTER_COMMIT, PREVIOUS_VERSIONS_MAX};
use sandur_iceberg::schema::Schema;
use sandur_iceberg::types::PrimitiveType;
use sandur_state::Entry;
use sandur_table::delta::delta_columns;

use super::claim::KEY_LIFETIME_DAYS;
use super::columns::{ConvertedRows, find, new_spec};
use super::delta::shape_of;
use super::options::{IcebergLayout, Options};
use super::request::{Request, Target, off_thread};
use super::shape::Shape;

/// Each metadata file lists every snapshot, so keeping all would take space with the square of the posts. A few stay
/// for the readers that have just been told of them.
const KEPT_METADATA_FILES: &str = "20";

/// Whether this request made the table. Either way, the name is taken afterwards. `shortcut` has the name
/// already, and its files are gone.
pub(super) async fn create(
    catalog: &Catalog,
    request: &Arc<Request>,
    shortcut: Option<&Entry>,
) -> Result<bool> {
    let Target { call, warehouse, identifier, options, deadline } = &*request.target;
    let destination = folder_for_new_table(catalog, &request.target).await?;
    if let Some(format) = destination.found() {
        check_linkable(&destination, format, options).await?;
        catalog.link_found_table(call, identifier, &destination).await?;
        return Ok(false);
    }
    let shared = request.clone();
    let definition = off_thread(move || Ok(define_table(&shared)?.0)).await?;
    if let Some(shortcut) = shortcut {
        definition.check_replaces(shortcut)?;
    }
    catalog.create_empty_table(call, warehouse, identifier, &destination, definition, *deadline).await
}

pub(super) async fn folder_for_new_table(catalog: &Catalog, target: &Target) -> Result<NewTableFolder> {
    let Target { call, warehouse, identifier, options, .. } = target;
    let may_make_namespace = options.format == Some(Format::Delta);
    catalog
        .folder_for_new_table(call, warehouse, identifier, options.location.as_ref(), may_make_namespace)
        .await
}

async fn check_linkable(destination: &NewTableFolder, found: Format, options: &Options) -> Result<()> {
    let at = destination.location();
    match found {
        Format::Iceberg => {
            ensure!(
                options.layout == IcebergLayout::Folder,
                "{at} holds an Iceberg table. To link it and write to it as its folder's other writers do, send layout=folder"
            );
        }
        Format::Delta => {
            ensure!(
                options.format != Some(Format::Iceberg) && options.layout != IcebergLayout::Folder,
                "{at} holds a Delta table, not an Iceberg one"
            );
            shape_of(&*destination.delta_definition().await?)?;
        }
    }
    Ok(())
}

/// Converts the rows too, so that a batch which is refused leaves no table behind.
pub(super) fn define_table(
    Request { target, body, budget, .. }: &Request,
) -> Result<(TableDefinition, Shape, ConvertedRows)> {
    let options = &target.options;
    let fields = Shape::default().new_columns(&body.rows, options, *budget)?;
    let spec = new_spec(&fields, options.partition_by.as_deref().unwrap_or_default())?;
    if options.format != Some(Format::Delta) {
        let schema = Schema::new(0, fields.clone());
        let shape =
            Shape { fields, spec: spec.clone(), last_id: schema.highest_field_id(), ..Shape::default() };
        let converted = shape.prepare(&body.rows, options, *budget)?;
        let clean_up = match options.layout {
            IcebergLayout::Catalog => DELETE_AFTER_COMMIT,
            IcebergLayout::Folder => EMPTY_AFTER_COMMIT,
        };
        let properties = [(clean_up, "true"), (PREVIOUS_VERSIONS_MAX, KEPT_METADATA_FILES)];
        let table = NewTable {
            schema,
            partition_spec: Some(spec),
            sort_order: None,
            location: options.location.as_ref().map(ToString::to_string).unwrap_or_default(),
            properties: properties.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        };
        let definition = match options.layout {
            IcebergLayout::Catalog => TableDefinition::Managed(table),
            IcebergLayout::Folder => TableDefinition::IcebergFolder(table),
        };
        return Ok((definition, shape, converted));
    }
    if let Some(field) = spec.fields.iter().find(|field| field.transform != Transform::Identity) {
        let transform = &field.transform;
        return Err(Error::invalid(format!(
            "Delta partitions by plain columns only, not by {transform}. Use format=iceberg"
        )));
    }
    for name in spec.fields.iter().map(|field| &field.name) {
        let of_type = find(&fields, name).and_then(|column| column.field_type.as_primitive());
        if let Some(of_type @ (PrimitiveType::Float | PrimitiveType::Double)) = of_type {
            return Err(Error::invalid(format!(
                "`partition-by` names `{name}`, which would be a {of_type}, and PyIceberg rounds such a partition's \
                 value. Give it another type in `columns`, such as long or decimal(10,2)"
            )));
        }
    }
    ensure!(spec.fields.len() < fields.len(), "A Delta table needs a column that is not in `partition-by`");
    let partitions = spec.fields.into_iter().map(|field| field.name).collect();
    let retention = (TRANSACTION_RETENTION.to_owned(), format!("interval {KEY_LIFETIME_DAYS} days"));
    let definition = Definition::new(delta_columns(&fields)?, partitions, [retention].into(), now_ms())?;
    let (shape, _) = shape_of(&definition)?;
    let converted = shape.prepare(&body.rows, options, *budget)?;
    Ok((TableDefinition::Delta(definition), shape, converted))
}
