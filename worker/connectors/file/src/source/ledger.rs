//! Which records of which change files have been applied, in which order. Each entry is a note of
//! its own, so a commit writes only those that it changes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tailrace_model::{Error, Note, Notes, Position, Result};

use crate::pattern::Listing;

const FORMAT: &str = "1";
/// A number is the count of looks at the folder, then a count within that look. So a position after
/// the next look can be named without looking.
const SWEEP_SHIFT: u32 = 26;

/// Records of one file that were applied one after the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub path: String,
    /// The table that a reference file gave for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_for: Option<String>,
    /// How many of the file's records come before it, and how many up to its end.
    pub start: u64,
    pub end: u64,
    /// Of the file's records up to `end`.
    pub hash: u64,
    /// The file's version when it was read to its end, if it has been.
    pub version: Option<u64>,
    pub modified: i64,
    pub tables: BTreeSet<String>,
    /// The file had been removed when a load began, and no table waited for it any more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forgotten: bool,
}

#[derive(Default)]
pub struct Ledger {
    stretches: BTreeMap<u64, Stretch>,
    latest_by_path: foldhash::HashMap<String, u64>,
    /// No position that may have been stored is in a later sweep.
    pub sweep: u64,
}

pub fn position(number: u64, records: u64) -> Position {
    Position(u128::from(number) << 64 | u128::from(records))
}

pub fn first_number(sweep: u64) -> u64 {
    sweep << SWEEP_SHIFT | 1
}

/// After all that the sweep finds, and before all that a later one does.
pub fn end_of_sweep(sweep: u64) -> Position {
    position((sweep + 1) << SWEEP_SHIFT, 0)
}

pub fn format_note() -> Note {
    ("format".to_owned(), Some(FORMAT.to_owned()))
}

pub fn sweep_note(sweep: u64) -> Note {
    ("sweep".to_owned(), Some(sweep.to_string()))
}

pub fn note(key: String, value: &impl Serialize) -> Result<Note> {
    Ok((key, Some(serde_json::to_string(value).map_err(Error::internal)?)))
}

pub fn parse<T: DeserializeOwned>(key: &str, value: &str) -> Result<T> {
    serde_json::from_str(value).map_err(|_| {
        let message = format!("the entry {key} of the ledger of files cannot be read");
        Error::setup("damaged-state", message, "restore the control tables together with the data")
    })
}

impl Stretch {
    pub fn note(&self, number: u64) -> Result<Note> {
        note(format!("file/{number}"), self)
    }
}

impl Ledger {
    pub fn decode(notes: &Notes) -> Result<Self> {
        if !notes.is_empty() && notes.get("format").is_none_or(|format| format != FORMAT) {
            let message = "the task's stored state is not a ledger of files that this version reads";
            return Err(Error::setup(
                "unknown-format",
                message,
                "run the release that wrote it, or choose another spec.identity",
            ));
        }
        let mut ledger = Self::default();
        for (key, value) in notes {
            if let Some(number) = key.strip_prefix("file/") {
                ledger.set(parse(key, number)?, parse(key, value)?);
            } else if key == "sweep" {
                ledger.sweep = ledger.sweep.max(parse(key, value)?);
            }
        }
        Ok(ledger)
    }

    /// Says whether the stretch is new or has grown.
    pub fn set(&mut self, number: u64, stretch: Stretch) -> bool {
        let end = stretch.end;
        let latest = self.latest_by_path.entry(stretch.path.clone()).or_default();
        *latest = number.max(*latest);
        self.sweep = self.sweep.max(number >> SWEEP_SHIFT);
        self.stretches.insert(number, stretch).is_none_or(|was| was.end < end)
    }

    pub fn end(&self) -> Position {
        end_of_sweep(self.sweep)
    }

    pub fn latest(&self, path: &str) -> Option<(u64, &Stretch)> {
        self.latest_by_path.get(path).map(|number| (*number, &self.stretches[number]))
    }

    /// The same, unless the file was forgotten. One that then takes its name is a new file.
    pub fn applied(&self, path: &str) -> Option<(u64, &Stretch)> {
        self.latest(path).filter(|(_, stretch)| !stretch.is_forgotten)
    }

    /// The last stretch, if its file has not been read to its end.
    pub fn begun(&self) -> Option<&Stretch> {
        self.stretches.values().next_back().filter(|last| last.version.is_none() && !last.is_forgotten)
    }

    /// The stretches that have records after the position.
    pub fn after(&self, from: Position) -> impl Iterator<Item = (u64, &Stretch)> {
        let later = self.stretches.range((from.0 >> 64) as u64..).map(|(number, stretch)| (*number, stretch));
        later.filter(move |(number, stretch)| {
            stretch.end > stretch.start && position(*number, stretch.end) > from
        })
    }

    pub fn before_first_change(&self, table: &str, after: Position) -> Position {
        let first =
            self.after(after).find(|(_, stretch)| !stretch.is_forgotten && stretch.tables.contains(table));
        first.map_or(self.end(), |(number, stretch)| position(number, stretch.start))
    }

    /// The file of each stretch after the position that has changes of the table and can no longer be read.
    pub fn removed(&self, table: &str, after: Position, listing: &mut Listing<'_>) -> Result<Vec<&str>> {
        let mut paths = Vec::new();
        for (_, stretch) in self.after(after).filter(|(_, stretch)| stretch.tables.contains(table)) {
            if stretch.is_forgotten || listing.find(&stretch.path)?.is_none() {
                paths.push(stretch.path.as_str());
            }
        }
        Ok(paths)
    }

    /// A load is followed by the change files that are there, as at a task's first start. One that
    /// is removed while a table still waits for it is a gap instead.
    pub fn forget_removed(
        &mut self,
        listing: &mut Listing<'_>,
        needed_after: Option<Position>,
    ) -> Result<Vec<Note>> {
        let mut notes = Vec::new();
        for (number, stretch) in &mut self.stretches {
            let is_needed = needed_after.is_some_and(|after| position(*number, stretch.end) > after);
            if !stretch.is_forgotten && !is_needed && listing.find(&stretch.path)?.is_none() {
                stretch.is_forgotten = true;
                notes.push(stretch.note(*number)?);
            }
        }
        Ok(notes)
    }

    /// A file and a count of its records.
    pub fn show(&self, at: Position) -> Option<String> {
        let (number, records) = ((at.0 >> 64) as u64, at.0 as u64);
        let (found, stretch) = self.stretches.range(..=number).next_back()?;
        Some(format!("{}:{}", stretch.path, if *found == number { records } else { stretch.end }))
    }
}
