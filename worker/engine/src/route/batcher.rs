//! Gathers changes into batches. A quiet task's go at once; a busy one's grow while the applier works.

use std::{
    mem::take,
    time::{Duration, SystemTime},
};

use tailrace_crds::{ApplyMode, ChangeSettings};
use tailrace_model::{Change, Changes, Commit, Note, Operation, Position, queue::Weight};
use tokio::time::Instant;

use crate::apply::{Alteration, Batch, Origin};

/// Planning takes more memory for a narrow change than the change itself.
const CHANGE_BYTES_MIN: usize = 160;
/// A row that is written again and again gets slower to find until its old versions are committed.
const UNFOLDED_CHANGES_MAX: usize = 5000;
/// How often mere progress through the log is stored. On a shared server each such write is itself
/// progress, so this must not be prompt.
const IDLE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Batcher {
    settings: ChangeSettings,
    changes: Changes,
    alterations: Vec<Alteration>,
    /// The latest commit, if nothing of it or since the last mark in `changes` is to be written.
    idle: Option<Commit>,
    /// When the first transaction in `changes` was whole.
    whole_since: Option<Instant>,
    read_at: Option<SystemTime>,
    taken_at: Instant,
    /// Earlier pieces of the open transaction are in the target's open transaction.
    is_in_pieces: bool,
    is_urgent: bool,
    pub backlog: bool,
}

impl Batcher {
    pub fn new(settings: ChangeSettings) -> Self {
        Self {
            settings,
            changes: Changes::default(),
            alterations: Vec::new(),
            idle: None,
            whole_since: None,
            read_at: None,
            taken_at: Instant::now(),
            is_in_pieces: false,
            is_urgent: false,
            backlog: false,
        }
    }

    #[inline]
    pub fn push(&mut self, order: Position, change: Change<'_>) {
        self.begin(order);
        self.changes.push(change);
    }

    pub fn alter(&mut self, order: Position, change: Change<'_>, alteration: Alteration) {
        self.push(order, Change { operation: Operation::Define, before: None, after: None, ..change });
        self.alterations.push(alteration);
    }

    pub fn note(&mut self, order: Position, notes: &[Note]) {
        if !notes.is_empty() {
            self.begin(order);
            self.changes.open_transaction().into_iter().for_each(|open| open.notes.extend_from_slice(notes));
        }
    }

    #[inline]
    fn begin(&mut self, order: Position) {
        self.idle = None;
        self.read_at.get_or_insert_with(SystemTime::now);
        self.changes.begin(order);
    }

    pub fn commit(&mut self, commit: Commit) {
        if self.is_in_pieces || self.changes.open_transaction().is_some() {
            self.changes.commit(commit);
            self.whole_since.get_or_insert_with(Instant::now);
        } else {
            self.idle = Some(Commit { time_micros: None, ..commit });
        }
    }

    pub fn len(&self) -> usize {
        self.changes.len()
    }

    /// Has the next commit stored without a wait, even if it changes no row.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// A transaction in pieces gets a target transaction to itself, so its end is never kept waiting.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.changes.weight().max(self.changes.len() * CHANGE_BYTES_MIN) >= self.settings.batch.memory.bytes()
            || (self.settings.apply_mode == ApplyMode::Transactional
                && self.whole_since.is_some()
                && self.changes.len()
                    >= UNFOLDED_CHANGES_MAX.max(self.settings.transactional.min_changes as usize))
            || (self.is_in_pieces && self.whole_since.is_some())
    }

    /// When the whole transactions should go, if there are any.
    pub fn due(&self) -> Option<Instant> {
        match self.whole_since {
            Some(since) if self.is_urgent => Some(since),
            Some(since) => Some(since + self.wait()),
            None => self.idle.map(|_| if self.is_urgent { self.taken_at } else { self.taken_at + IDLE_WAIT }),
        }
    }

    fn wait(&self) -> Duration {
        let ChangeSettings { apply_mode, batch, transactional, .. } = &self.settings;
        let least = match apply_mode {
            ApplyMode::BatchOptimized => batch.min_wait.duration(),
            ApplyMode::Transactional
                if (1..transactional.min_changes as usize).contains(&self.changes.len()) =>
            {
                transactional.max_wait.duration()
            }
            ApplyMode::Transactional => Duration::ZERO,
        };
        if self.backlog { least.max(batch.max_wait.duration()) } else { least }
    }

    /// The whole transactions or, if there are none, the open one so far.
    pub fn take(&mut self, origin: Origin) -> Batch {
        if let Some(commit) = self.idle.take() {
            self.changes.commit(commit);
        } else {
            self.is_in_pieces = self.whole_since.is_none();
        }
        let rest = if self.is_in_pieces { Changes::default() } else { self.changes.split_off_open() };
        let defines = rest.iter().filter(|change| change.operation == Operation::Define).count();
        let later_alterations = self.alterations.split_off(self.alterations.len() - defines);
        let batch = Batch {
            alterations: std::mem::replace(&mut self.alterations, later_alterations),
            origin,
            read_at: take(&mut self.read_at).unwrap_or_else(SystemTime::now),
            changes: std::mem::replace(&mut self.changes, rest),
        };
        if self.backlog {
            // The next is likely to be as large, and growing to that would copy it several times.
            self.changes.reserve(batch.changes.weight().min(self.settings.batch.memory.bytes()));
        }
        self.is_urgent &= self.is_in_pieces;
        (self.whole_since, self.taken_at) = (None, Instant::now());
        batch
    }
}
