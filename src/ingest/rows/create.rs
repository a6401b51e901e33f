//! Makes the table that a request's rows are for, or links the one that is at its location.
//!
//! The table starts empty and the rows follow like any others, so that racing requests need no more than
//! one of them to succeed here.

use std::sync::Arc;

use uuid::Uuid;

use super::claim::KEY_LIFETIME_DAYS;
use super::columns::{Shape, new_spec};
use super::delta::shape_of;
use super::{Layout, Request, Target, off_thread};
use crate::catalog::shortcuts::Format;
use crate::catalog::{Catalog, Draft, Site};
use crate::clock::now_ms;
use crate::delta::table::{Definition, Head, TRANSACTION_RETENTION, first_commit};
use crate::delta::write::commit_path;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::iceberg::create::NewTable;
use crate::iceberg::folder;
use crate::iceberg::partition::Transform;
use crate::iceberg::schema::Schema;
use crate::state::Kind;
use crate::translate::delta_files::delta_columns;

/// Whether this request made the table. Either way, the name is taken afterwards. `linked` is the kind of a
/// shortcut that has the name already, and whose files are gone.
pub(super) async fn create(catalog: &Catalog, request: &Arc<Request>, linked: Option<Kind>) -> Result<bool> {
    let Target { call, warehouse, identifier, options, deadline } = &*request.target;
    let site = site(catalog, &request.target).await?;
    if let Some(kind) = site.found {
        check_linkable(&site, kind, request).await?;
        return catalog.enter(call, identifier, &site, kind).await.map(|_| false);
    }
    let asked = match (options.format, options.layout) {
        (Some(Format::Delta), _) => Kind::Delta,
        (_, Layout::Folder) => Kind::IcebergFolder,
        (_, Layout::Catalog) => Kind::Managed,
    };
    ensure!(
        linked.is_none_or(|kind| kind == asked),
        "The files of {identifier} are gone. To make it anew, send the `format` and `layout` that it had, or drop it"
    );
    let (store, at) = (&site.store, site.folder());
    let shared = request.clone();
    let (kind, is_ours) = match off_thread(move || design(&shared)).await? {
        Design::Iceberg(table) if options.layout == Layout::Catalog => {
            let location = options.location.as_ref().map(ToString::to_string).unwrap_or_default();
            return match catalog
                .create(call, warehouse, identifier, Draft::Table(NewTable { location, ..table }))
                .await
            {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                made => made.map(|_| true),
            };
        }
        _ if site.is_occupied => {
            let message = format!(
                "{at} holds files, but neither a Delta log nor Iceberg metadata. Restore the table's log, or choose \
                 an empty folder"
            );
            return Err(Error::refused("not-a-table", message));
        }
        Design::Iceberg(table) => {
            let metadata =
                NewTable { location: at.to_string(), ..table }.into_metadata(Uuid::new_v4(), now_ms())?;
            let is_ours = folder::commit(store, at, 1, &metadata, *deadline).await?;
            folder::move_hint(store, at, 1).await?;
            (Kind::IcebergFolder, is_ours)
        }
        Design::Delta(definition) => {
            let first = at.join(&commit_path(0))?;
            (Kind::Delta, store.create_exclusively(&first, first_commit(&definition)?, *deadline).await?)
        }
    };
    let is_entered = catalog.enter(call, identifier, &site, kind).await?;
    Ok(is_ours && (is_entered || options.location.is_some()))
}

pub(super) async fn site(catalog: &Catalog, target: &Target) -> Result<Site> {
    let Target { call, warehouse, identifier, options, .. } = target;
    catalog
        .site(call, warehouse, identifier, options.location.as_ref(), options.format == Some(Format::Delta))
        .await
}

async fn check_linkable(site: &Site, kind: Kind, request: &Arc<Request>) -> Result<()> {
    let (options, at) = (&request.target.options, site.folder());
    if kind != Kind::Delta {
        ensure!(
            options.layout == Layout::Folder,
            "{at} holds an Iceberg table. To link it and write to it as its folder's other writers do, send layout=folder"
        );
        return folder::Look::at(&site.store, at, None).await?.read().await?.hadoop_version().map(drop);
    }
    ensure!(
        options.format != Some(Format::Iceberg) && options.layout != Layout::Folder,
        "{at} holds a Delta table, not an Iceberg one"
    );
    shape_of(Head::open(&site.store, at).await?.definition()).map(drop)
}

enum Design {
    Delta(Definition),
    Iceberg(NewTable),
}

/// Converts the rows too, so that a batch which is refused leaves no table behind.
fn design(Request { target, body, budget }: &Request) -> Result<Design> {
    let options = &target.options;
    let fields = Shape::default().new_columns(&body.rows, options, *budget)?;
    let spec = new_spec(&fields, options.partition_by.as_deref().unwrap_or_default())?;
    if options.format != Some(Format::Delta) {
        let schema = Schema::new(0, fields.clone());
        Shape { fields, spec: spec.clone(), last_id: schema.highest_field_id(), ..Shape::default() }
            .prepare(&body.rows, options, *budget)?;
        let (location, properties) = Default::default();
        return Ok(Design::Iceberg(NewTable {
            schema,
            partition_spec: Some(spec),
            sort_order: None,
            location,
            properties,
        }));
    }
    if let Some(field) = spec.fields.iter().find(|field| field.transform != Transform::Identity) {
        let transform = &field.transform;
        return Err(Error::invalid(format!(
            "Delta partitions by plain columns only, not by {transform}. Use format=iceberg"
        )));
    }
    ensure!(spec.fields.len() < fields.len(), "A Delta table needs a column that is not in `partition-by`");
    let partitions = spec.fields.into_iter().map(|field| field.name).collect();
    let retention = (TRANSACTION_RETENTION.to_owned(), format!("interval {KEY_LIFETIME_DAYS} days"));
    let definition = Definition::new(delta_columns(&fields)?, partitions, [retention].into(), now_ms())?;
    shape_of(&definition)?.0.prepare(&body.rows, options, *budget)?;
    Ok(Design::Delta(definition))
}
