//! Finds the change files that have something new, and puts them in order.

use std::{cmp::Ordering, collections::HashMap};

use tailrace_crds::{FileOrder, ReferenceFiles};
use tailrace_location::FileInfo;
use tailrace_model::{Error, Kind, Position, Problem, Result};

use super::{
    Session,
    ledger::Ledger,
    references::{self, References},
    settings::ChangeSettings,
};
use crate::{
    pattern::{Listing, compare_names},
    read::Codec,
    record::{Flaw, Place},
};

pub struct Candidate {
    pub file: FileInfo,
    pub listed_for: Option<String>,
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Found {
    pub candidates: Vec<Candidate>,
    /// What comes after the candidates: a line to wait for, or a fault.
    pub waiting: Option<Problem>,
    pub fault: Option<Error>,
}

#[derive(Default)]
pub struct Discovery {
    references: HashMap<String, References>,
}

pub fn compare(order: FileOrder, a: (&str, i64), b: (&str, i64)) -> Ordering {
    let by_time = if order == FileOrder::ModificationTime { a.1.cmp(&b.1) } else { Ordering::Equal };
    by_time.then_with(|| compare_names(a.0, b.0))
}

pub fn waiting_at(path: &str, place: Place) -> Problem {
    let at = if place.line > 0 { format!(", {place}") } else { String::new() };
    Problem::new(
        "unfinished-record",
        format!("file {path}{at}: the last record has no end, so it and all later files wait"),
        "end it with a line ending, or set changes.filesAppearWhole if files are complete when they get their names",
    )
}

impl Discovery {
    pub(super) fn find(
        &mut self,
        session: &Session,
        changes: &ChangeSettings,
        listing: &mut Listing<'_>,
    ) -> Result<Found> {
        let is_whole = changes.files_appear_whole || session.is_one_off;
        let files: Vec<_> = listing.matching(&changes.pattern)?.cloned().collect();
        let mut found = Found::default();
        match &changes.references {
            Some(form) => {
                found.fault =
                    self.follow_references(session, form, files, is_whole, listing, &mut found).err()
            }
            None => {
                let new = new_files(session, changes, &files)?.into_iter();
                found.candidates.extend(new.map(|file| Candidate { file, listed_for: None, is_whole }));
            }
        }
        let begun = session.progress.ledger().begun().cloned();
        let Some(begun) = begun else { return Ok(found) };
        // A file that was begun goes first, even if mending it has made it the newest.
        match found.candidates.iter().position(|candidate| candidate.file.path == begun.path) {
            Some(index) => found.candidates[..=index].rotate_right(1),
            None if begun.end > 0 && listing.find(&begun.path)?.is_none() => {
                let message = format!(
                    "file {} has gone, and only its first {} records were applied",
                    begun.path, begun.end
                );
                return Err(Error::new(
                    Kind::Gap,
                    "file-gone",
                    message,
                    "put it back, without the records that you do not want",
                ));
            }
            None => {}
        }
        Ok(found)
    }

    fn follow_references(
        &mut self,
        session: &Session,
        form: &ReferenceFiles,
        mut files: Vec<FileInfo>,
        is_whole: bool,
        listing: &mut Listing<'_>,
        found: &mut Found,
    ) -> Result<()> {
        files.sort_by(|a, b| compare_names(&a.path, &b.path));
        let (mut known, mut seen) = (std::mem::take(&mut self.references), foldhash::HashMap::default());
        for file in files {
            let references = match known.remove(&file.path).filter(|known| known.version == file.version()) {
                Some(unchanged) => unchanged,
                None => references::read(&session.settings, form, &file, is_whole)?,
            };
            for listed in &references.listed {
                match seen.insert(listed.path.clone(), listed.table.clone()) {
                    None => {}
                    Some(table) if table == listed.table => continue,
                    Some(_) => {
                        let cause = format!("the file {} is already listed for another table", listed.path);
                        return Err(Flaw::new(cause, "give each table a file of its own")
                            .at(&file.path, listed.place));
                    }
                }
                let (change_file, ledger) = (listing.find(&listed.path)?, session.progress.ledger());
                match change_file {
                    Some(change_file) if !has_news(&ledger, change_file) => {}
                    Some(_) if !session.settings.folder.store.contains(&listed.path) => {
                        return Err(references::outside().at(&file.path, listed.place));
                    }
                    Some(change_file) => found.candidates.push(Candidate {
                        file: change_file.clone(),
                        listed_for: listed.table.clone(),
                        is_whole: true,
                    }),
                    None if ledger
                        .latest(&listed.path)
                        .is_some_and(|(_, applied)| applied.version.is_some() || applied.is_forgotten) => {}
                    None => {
                        let cause = format!("the listed file {} does not exist", listed.path);
                        return Err(Flaw::new(cause, "add the file, or mend or remove the line")
                            .at(&file.path, listed.place));
                    }
                }
            }
            found.waiting = references.unfinished.map(|place| waiting_at(&file.path, place));
            self.references.insert(file.path, references);
            if found.waiting.is_some() {
                break;
            }
        }
        Ok(())
    }
}

/// A listing is not one moment: it may show a file and miss the one made just before. So what it
/// finds is looked for again, and taken up to the last that it showed.
fn new_files(session: &Session, changes: &ChangeSettings, listed: &[FileInfo]) -> Result<Vec<FileInfo>> {
    let in_order =
        |a: &FileInfo, b: &FileInfo| compare(changes.order, (&a.path, a.modified), (&b.path, b.modified));
    let is_new = |file: &&FileInfo| has_news(&session.progress.ledger(), file);
    let shown: foldhash::HashSet<_> = listed.iter().filter(is_new).map(|file| &file.path).collect();
    if shown.is_empty() {
        return Ok(Vec::new());
    }
    let all: Vec<_> =
        Listing::new(&*session.settings.folder.store).matching(&changes.pattern)?.cloned().collect();
    let mut new: Vec<_> = all.iter().filter(is_new).cloned().collect();
    refuse_renamed(&session.progress.ledger(), &all, &new)?;
    new.sort_by(in_order);
    new.truncate(new.iter().rposition(|file| shown.contains(&file.path)).map_or(0, |last| last + 1));
    Ok(new)
}

fn has_news(ledger: &Ledger, file: &FileInfo) -> bool {
    ledger.applied(&file.path).is_none_or(|(_, stretch)| stretch.version != Some(file.version()))
}

/// A rename keeps the size and the time, and would otherwise apply the file a second time.
fn refuse_renamed(ledger: &Ledger, all: &[FileInfo], new: &[FileInfo]) -> Result<()> {
    let unknown = new.iter().filter(|file| ledger.latest(&file.path).is_none());
    let original = |path: &str| ledger.applied(Codec::of(path)?.1);
    if let Some((file, (_, applied))) = unknown.clone().find_map(|file| Some((file, original(&file.path)?))) {
        let message =
            format!("file {} is named as {} compressed, which was applied", file.path, applied.path);
        let remedy = "move applied files out of the pattern; if this one is new, give it another name";
        return Err(Error::data("file-renamed", message, remedy));
    }
    let by_version: foldhash::HashMap<_, _> = unknown.map(|file| (file.version(), &file.path)).collect();
    if by_version.is_empty() {
        return Ok(());
    }
    let has_gone = |path: &String| all.binary_search_by(|file| file.path.cmp(path)).is_err();
    let renamed = ledger.after(Position::default()).find_map(|(_, stretch)| {
        Some((by_version.get(&stretch.version?).filter(|_| has_gone(&stretch.path))?, &stretch.path))
    });
    renamed.map_or(Ok(()), |(new, old)| {
        let message = format!("file {new} has the size and time of {old}, which was applied and has gone");
        Err(Error::data(
            "file-renamed",
            message,
            "move applied files out of the pattern; if this one is new, touch it",
        ))
    })
}
