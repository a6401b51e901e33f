//! Writes the rows of whole files. Their large row groups are copied several at a time, and added in order.

use std::collections::VecDeque;

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use sandur_core::cpu::spawned;
use sandur_core::error::Result;

use super::group_copy::{CopiedGroup, CopyPlan};
use super::open_partition::Then;
use super::{CORES, RowWriter};
use crate::rows::batches::{FileRows, GroupRows};

#[derive(Default)]
pub(super) struct Copies {
    /// Oldest first.
    running: VecDeque<RunningCopy>,
    /// Once a copy is given up no other is tried, since each attempt fetches its row group once more.
    has_given_up: bool,
}

struct RunningCopy {
    source: GroupRows,
    memory_bytes: usize,
    result: BoxFuture<'static, Result<Option<CopiedGroup>>>,
}

impl RowWriter {
    /// Has the effect of [`Self::write`] for each of the file's batches, but a failure may show only in a later call.
    /// `progress` is told of each further number of rows before they are written, and an error from it stops the work.
    pub async fn copy(
        &mut self,
        file: FileRows,
        mut progress: impl FnMut(u64) -> Result<()> + Send,
    ) -> Result<()> {
        self.check_intact()?;
        self.is_broken = true;
        for source in file.row_groups() {
            let plan = if self.copies.has_given_up { None } else { CopyPlan::of(&self.shared, &source) };
            if let Some(plan) = plan {
                progress(source.group.row_count())?;
                self.start_copy(source, plan).await?;
                continue;
            }
            self.finish_copies().await?;
            let mut batches = source.batches();
            while let Some(batch) = batches.try_next().await? {
                progress(batch.num_rows() as u64)?;
                self.add_rows(batch).await?;
            }
        }
        self.is_broken = false;
        Ok(())
    }

    async fn start_copy(&mut self, source: GroupRows, plan: CopyPlan) -> Result<()> {
        let memory_bytes = plan.memory_bytes();
        let work = plan.run(self.shared.clone()).boxed();
        if self.make_room_for_copy(memory_bytes).await? {
            // From its end the copy counts against this writer's memory. If it kept the reservation for reading, an
            // earlier copy could wait for that for ever.
            let result = spawned(async move { Ok(work.await?.map(|(group, _reading)| group)) }).boxed();
            self.copies.running.push_back(RunningCopy { source, memory_bytes, result });
            return Ok(());
        }
        // It is the only one, so it can keep that reservation.
        match work.await? {
            Some((group, _reading)) => self.add_group(group).await,
            None => self.give_up(source).await,
        }
    }

    /// False if the copy doesn't fit although no other is running.
    async fn make_room_for_copy(&mut self, bytes: usize) -> Result<bool> {
        let budget = self.shared.options.memory_bytes;
        loop {
            let running = self.copies.running.len();
            let copying_bytes: usize = self.copies.running.iter().map(|copy| copy.memory_bytes).sum();
            let fits = self.held_bytes + self.uploading_bytes() + copying_bytes + bytes <= budget;
            // One more than the cores, since each copy begins by waiting for its bytes.
            let has_core = running <= *CORES;
            if fits && has_core {
                return Ok(true);
            }
            // The newest upload is waited for last, so that the store always has work.
            if !fits && self.uploading.len() > usize::from(running > 0) {
                self.finish_oldest_upload().await?;
            } else if running > 0 {
                self.finish_oldest_copy().await?;
            } else if self.held_bytes + bytes.min(budget / 2) > budget {
                self.free_half().await?;
            } else {
                return Ok(false);
            }
        }
    }

    pub(super) async fn finish_copies(&mut self) -> Result<()> {
        while !self.copies.running.is_empty() {
            self.finish_oldest_copy().await?;
        }
        Ok(())
    }

    async fn finish_oldest_copy(&mut self) -> Result<()> {
        let Some(RunningCopy { source, result, .. }) = self.copies.running.pop_front() else { return Ok(()) };
        match result.await? {
            Some(group) => self.add_group(group).await,
            None => self.give_up(source).await,
        }
    }

    async fn add_group(&mut self, group: CopiedGroup) -> Result<()> {
        let index = self.index_of(group.key)?;
        self.flush(index, Then::Append(group.chunks)).await?;
        self.make_room().await
    }

    /// Writes `source`, and the row groups whose copies were started after it, batch by batch.
    async fn give_up(&mut self, source: GroupRows) -> Result<()> {
        self.copies.has_given_up = true;
        let mut sources = vec![source];
        sources.extend(self.copies.running.drain(..).map(|copy| copy.source));
        for source in sources {
            let mut batches = source.batches();
            while let Some(batch) = batches.try_next().await? {
                self.add_rows(batch).await?;
            }
        }
        Ok(())
    }
}
