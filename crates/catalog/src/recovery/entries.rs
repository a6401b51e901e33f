//! Brings one table or view of the catalog up to date, or says why that takes an answer.

use sandur_core::clock::format_ms;
use sandur_core::error::{Result, ensure};
use sandur_delta::table::Head;
use sandur_state::{Entry, Id, Kind, Pointer};
use sandur_storage::Location;

use super::answers::full_name;
use super::survey::{Survey, describe, further_folders};
use super::transactions::Transactions;
use super::{Answer, Choice, Examined, Finding, Outcome, Recovery};
use crate::adopt::adopted_ms;
use crate::attempts::too_contended;
use crate::entry_type::EntryType;
use crate::inventory::{Line, number_of, read_metadata};
use crate::metadata::Metadata;
use crate::properties::PROTECTED;
use crate::versions::{EntryChange, Swap, TransactionPart, Version};

const WITHOUT_FILES: &str = "Its files are gone, as they are after a drop with purge";

fn leave(entry: &Entry) -> Choice {
    Choice::of(Answer::Leave(entry.area.folder.clone()), "keeps it as the catalog has it")
}

fn drop_it(entry: &Entry) -> Choice {
    Choice::of(Answer::Drop(entry.id), "drops it, and deletes none of its files")
}

fn is_adopted(metadata: &Metadata) -> bool {
    metadata.as_table().is_some_and(|table| adopted_ms(table).is_some())
}

/// The lines of a survey, by what they mean for the catalog's version.
struct Candidates<'a> {
    /// Any of these may be the table's newest version.
    newer: Vec<&'a Line>,
    /// Commits that the table has gone on without.
    passed_over: Vec<&'a Line>,
}

impl<'a> Candidates<'a> {
    fn of(survey: &'a Survey) -> Self {
        let Some(current) = &survey.lines.current else {
            return Self { newer: survey.lines.others.iter().collect(), passed_over: Vec::new() };
        };
        let mut candidates = Self { newer: Vec::new(), passed_over: Vec::new() };
        for line in &survey.lines.others {
            let is_own = line.metadata.uuid() == current.metadata.uuid();
            let is_later = line.continues(current) || line.written_ms > current.written_ms;
            if is_later || (is_own && line.is_newer_than(current)) {
                candidates.newer.push(line);
            } else if is_own {
                candidates.passed_over.push(line);
            }
        }
        candidates
    }
}

/// Whether `line` goes on from `file`, the version that the catalog has.
fn continues(entry: &Entry, file: &Location, current: Option<&Line>, line: &Line) -> bool {
    if let Some(current) = current {
        return line.continues(current);
    }
    // A table's UUID is the id that it was made with. That also names its default folder, and outlasts an undrop there.
    let made_as = entry.area.folder.name().parse::<Id>().unwrap_or(entry.id);
    line.includes(file) || (line.metadata.uuid() == Some(made_as.uuid()) && line.starts_after(file))
}

impl Recovery<'_> {
    pub(super) async fn examine(&self, id: Id, transactions: Option<&Transactions>) -> Result<Examined> {
        let Some(entry) = self.catalog.db.entry(id).await? else { return Ok(Examined::default()) };
        let name = full_name(self.warehouse_of(&entry)?, &entry.identifier);
        let mut examined = Examined {
            folders: entry.areas().map(|area| area.folder.clone()).collect(),
            version: entry.pointer.as_ref().and_then(|pointer| Location::parse(&pointer.location).ok()),
            ..Examined::default()
        };
        let findings = if self.has(&Answer::Drop(id)) {
            self.drop_entry(&entry, &name).await
        } else if self.has(&Answer::Leave(entry.area.folder.clone())) {
            Ok(Vec::new())
        } else {
            match &entry.pointer {
                Some(pointer) => {
                    Box::pin(self.examine_managed(&entry, pointer, &name, transactions, &mut examined)).await
                }
                None => Box::pin(self.examine_other(&entry, &name)).await,
            }
        };
        let findings = findings.unwrap_or_else(|error| {
            vec![Finding::new(Outcome::Failed, &name, error).with_choices(vec![leave(&entry)])]
        });
        Ok(Examined { findings, ..examined })
    }

    /// Protection doesn't stop this, since it may have been lifted after the backup.
    async fn drop_entry(&self, entry: &Entry, name: &str) -> Result<Vec<Finding>> {
        ensure!(!entry.is_discovered(), "{name} is shown because its namespace follows a folder");
        if !self.is_dry_run {
            let restorable = EntryType::of(entry.kind) == EntryType::Table && entry.shortcut.is_none();
            let change = EntryChange::Drop { entry, purge: false, restorable };
            if !self.catalog.versions.publish(self.call, change, None).await?.into_result()? {
                return Err(too_contended());
            }
            self.catalog.folders.mark_dropped(entry).await;
        }
        Ok(vec![Finding::new(Outcome::Changed, name, "Dropped")])
    }

    /// Says so if storage shows that the entry was dropped.
    async fn drop_of(&self, entry: &Entry) -> Result<Option<String>> {
        let dropped_ms = self.catalog.folders.marked_dropped_ms(entry.id, &entry.area).await?;
        Ok(dropped_ms.map(|time| {
            format!("It was dropped or unregistered at {}, and may have been restored since", format_ms(time))
        }))
    }

    /// For a table whose version its folder or another catalog decides, and so is current already.
    async fn examine_other(&self, entry: &Entry, name: &str) -> Result<Vec<Finding>> {
        if entry.kind == Kind::Delta
            && let Some(question) = self.adoption_of(entry, name).await?
        {
            return Ok(vec![question]);
        }
        if entry.shortcut.is_some() {
            return Ok(Vec::new());
        }
        let has_files = self.catalog.folders.holds_files(&entry.area).await?;
        let doubt = if has_files { self.drop_of(entry).await? } else { Some(WITHOUT_FILES.to_owned()) };
        let Some(doubt) = doubt else { return self.protect_again(entry, name).await };
        Ok(vec![Finding::new(Outcome::Asked, name, doubt).with_choices(vec![drop_it(entry), leave(entry)])])
    }

    /// A Delta table's commits don't change its entry, so a protection from after the backup is only in its log.
    async fn protect_again(&self, entry: &Entry, name: &str) -> Result<Vec<Finding>> {
        if entry.protected || !self.log_asks_for_protection(entry).await? {
            return Ok(Vec::new());
        }
        if !self.is_dry_run {
            self.catalog.record_protection(self.call, entry, true).await?;
        }
        Ok(vec![Finding::new(Outcome::Changed, name, format_args!("Protected, as its {PROTECTED} asks"))])
    }

    pub(super) async fn log_asks_for_protection(&self, entry: &Entry) -> Result<bool> {
        if entry.kind != Kind::Delta {
            return Ok(false);
        }
        let store = self.catalog.connections.store_of([&entry.area]).await?;
        let head = Head::open(&store, &entry.area.folder).await?;
        Ok(head.definition().property_is(PROTECTED, "true"))
    }

    async fn adoption_of(&self, entry: &Entry, name: &str) -> Result<Option<Finding>> {
        let Some(newest) = self.newest_commit_in(&entry.area).await? else { return Ok(None) };
        // UniForm names its files alike, so one is read before all of the table's files are listed.
        let store = self.catalog.connections.store_of([&entry.area]).await?;
        match read_metadata(&store, &newest.location).await {
            Ok(metadata) if is_adopted(&metadata) => {}
            Err(error) if error.is_transient() => return Err(error),
            _ => return Ok(None),
        }
        let mut choices = Vec::new();
        for line in self.lines_in(entry).await?.iter().filter(|it| is_adopted(&it.metadata)) {
            choices.push(Choice {
                answers: vec![Answer::Drop(entry.id), self.adding(entry, &line.file)?],
                effect: format!("replaces it, without its grants or mirror: {}", describe(entry, line)),
            });
        }
        choices.push(leave(entry));
        let doubt = "The catalog has a Delta table here, which has been adopted as an Iceberg table";
        Ok(Some(Finding::new(Outcome::Asked, name, doubt).with_choices(choices)))
    }

    /// Fills in all of `examined` but its findings.
    async fn examine_managed(
        &self,
        entry: &Entry,
        pointer: &Pointer,
        name: &str,
        transactions: Option<&Transactions>,
        examined: &mut Examined,
    ) -> Result<Vec<Finding>> {
        let file = Location::parse(&pointer.location)?;
        let current = self.current_metadata(entry, pointer).await?;
        if current.is_some() && self.has(&Answer::Take(file.clone())) {
            if !self.is_dry_run {
                self.catalog.db.record_chosen_file(entry.id, file.as_str()).await?;
            }
            return Ok(Vec::new());
        }
        let survey = self.survey(entry, current.map(|metadata| (file.clone(), metadata))).await?;
        examined.folders.extend(survey.reach.areas().map(|area| area.folder.clone()));
        examined.committed = Transactions::committed_in(&survey.lines);
        if let Some(picked) = self.picked_among(&survey) {
            let taken = self.take(entry, &survey, picked, name).await?;
            examined.version = Some(picked.clone());
            return Ok(vec![taken]);
        }

        let Candidates { newer, passed_over } = Candidates::of(&survey);
        let mut findings = Vec::new();
        let doubt = self.doubt(entry, &file, &survey, &newer).await?;
        if let Some(doubt) = doubt.or_else(|| transactions?.doubt_about(&newer.first()?.file)) {
            let mut choices = Vec::new();
            for line in &newer {
                choices.extend(self.ways_to_take(entry, &file, &survey, line).await?);
            }
            choices.extend([leave(entry), drop_it(entry)]);
            findings.push(Finding::new(Outcome::Asked, name, doubt).with_choices(choices));
        } else if let Some(line) = newer.first() {
            examined.awaits_others = transactions.is_none() && TransactionPart::of(&line.file).is_some();
            if !examined.awaits_others {
                findings.push(self.take(entry, &survey, &line.file, name).await?);
            }
            examined.version = Some(line.file.clone());
        }
        for line in passed_over {
            let details =
                format!("It has gone on without the commits in {}: {}", line.file, describe(entry, line));
            findings.push(Finding::new(Outcome::Left, name, details));
        }
        Ok(findings)
    }

    /// `None` if its file is gone, or was overwritten.
    async fn current_metadata(&self, entry: &Entry, pointer: &Pointer) -> Result<Option<Metadata>> {
        match self.catalog.versions.document(pointer, EntryType::of(entry.kind), entry.areas()).await {
            Ok(document) => Ok(Some(document.metadata().await?.clone())),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The file that an answer picks. It may be any in the table's folders, such as the one before a doubtful commit.
    fn picked_among(&self, survey: &Survey) -> Option<&Location> {
        self.answers.iter().find_map(|answer| match answer {
            Answer::Take(file) if survey.reach.areas().any(|area| area.folder.contains(file)) => Some(file),
            _ => None,
        })
    }

    /// Why the table can't simply move to the one line in `newer`, or stay as it is if there is none.
    async fn doubt(
        &self,
        entry: &Entry,
        file: &Location,
        survey: &Survey,
        newer: &[&Line],
    ) -> Result<Option<String>> {
        if let Some(dropped) = self.drop_of(entry).await? {
            return Ok(Some(dropped));
        }
        let current = survey.lines.current.as_ref();
        if let Some(damaged) = survey.lines.unreadable.iter().find(|it| number_of(it) > number_of(file)) {
            return Ok(Some(format!("{damaged} may hold a newer commit, and can't be read")));
        }
        let line = match newer {
            [] if current.is_some() => return Ok(None),
            [] => return Ok(Some(WITHOUT_FILES.to_owned())),
            [line] => *line,
            _ => {
                let fork = "Its commits have forked, as when a crash cuts one short or two catalogs commit to a table";
                return Ok(Some(fork.to_owned()));
            }
        };
        if line.metadata.entry_type() != EntryType::of(entry.kind) || !continues(entry, file, current, line) {
            return Ok(Some(format!(
                "Storage has a version that doesn't continue the catalog's, which is {file}"
            )));
        }
        if self.backed_up_ms.is_some_and(|backed_up_ms| line.written_ms <= backed_up_ms) {
            let stale = "Storage has a newer version that was written before the backup. Either its commit was never \
                         acknowledged, or the table was put back on purpose";
            return Ok(Some(stale.to_owned()));
        }
        if self.catalog.db.chosen_file(entry.id).await?.as_deref() == Some(file.as_str()) {
            return Ok(Some(
                "An earlier run was told to take this version, and storage has a newer one".to_owned(),
            ));
        }
        if let Some(folders) = further_folders(entry, line) {
            return Ok(Some(format!("Its newest version asks for {folders}, which the table didn't have")));
        }
        if !survey.moves.is_empty() {
            return Ok(Some("Its newer commits moved it to other folders and back".to_owned()));
        }
        let damage = self.damage_of(survey, line).await?;
        Ok(damage
            .map(|_| "Its newest version lacks files, as after a commit that its writer gave up".to_owned()))
    }

    /// `file` is the catalog's version.
    async fn ways_to_take(
        &self,
        entry: &Entry,
        file: &Location,
        survey: &Survey,
        line: &Line,
    ) -> Result<Vec<Choice>> {
        let newest = Answer::Take(line.file.clone());
        let facts = describe(entry, line);
        let mut choices = match self.damage_of(survey, line).await? {
            Some(damage) => vec![Choice::of(newest, format!("{facts}; can't be read whole: {damage}"))],
            None if TransactionPart::of(&line.file).is_some() => vec![Choice::of(newest, facts)],
            None => return Ok(vec![Choice::of(newest, facts)]),
        };
        if let Some(previous) = line.previous_file().filter(|previous| previous.name() != file.name()) {
            choices.push(Choice::of(Answer::Take(previous.clone()), "the version before that one"));
        }
        Ok(choices)
    }

    /// What keeps the line's version from being read.
    async fn damage_of(&self, survey: &Survey, line: &Line) -> Result<Option<String>> {
        let Some(table) = line.metadata.as_table() else { return Ok(None) };
        match Box::pin(self.catalog.check_version(&survey.reach, table.clone())).await {
            Ok(()) => Ok(None),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => Ok(Some(error.to_string())),
        }
    }

    async fn take(&self, entry: &Entry, survey: &Survey, file: &Location, name: &str) -> Result<Finding> {
        let store = self.catalog.connections.store_of(survey.reach.areas()).await?;
        let found = read_metadata(&store, file).await?.entry_type();
        ensure!(
            found == EntryType::of(entry.kind),
            "Of {name} and {file}, one is a table and the other a view"
        );
        let picked = survey.lines.others.iter().find(|line| line.file == *file || line.includes(file));
        // Each move gives the table a folder in which later versions may still have files.
        let is_on_the_way = |moved: &&Location| {
            number_of(moved) < number_of(file) && picked.is_some_and(|line| line.includes(moved))
        };
        if !self.is_dry_run {
            // The next run would otherwise move the table on again without a question.
            if picked.is_none_or(|line| line.file != *file) {
                self.catalog.db.record_chosen_file(entry.id, file.as_str()).await?;
            }
            for next in survey.moves.iter().filter(is_on_the_way).chain([file]) {
                Box::pin(self.point_at(entry, next)).await?;
            }
        }
        Ok(Finding::new(Outcome::Changed, name, format_args!("Brought to {file}")))
    }

    /// As a register with `overwrite`, which a protected table would refuse although these commits are its own.
    async fn point_at(&self, entry: &Entry, file: &Location) -> Result<()> {
        let catalog = self.catalog;
        let before = catalog.versions.reread(entry).await?;
        let entry_type = EntryType::of(before.kind);
        let (pointer, document) =
            catalog.read_to_register(self.call, file.as_str(), entry_type, Some(&before)).await?;
        let mut after = before.clone();
        catalog.folders.adopt(self.call, &mut after, None, document.metadata().await?).await?;
        ensure!(
            after.areas().any(|area| area.folder.contains(file)),
            "{file} lies outside the folders that it gives the table"
        );
        let version = Version { document, file: None, expired_files: Vec::new() };
        let swaps = [Swap::to(Some(before), after, pointer, version)];
        if !catalog.versions.swap(self.call, &swaps, &swaps[0].after).await? {
            return Err(too_contended());
        }
        Ok(())
    }
}
