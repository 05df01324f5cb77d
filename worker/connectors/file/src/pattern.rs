//! File patterns, and the order of file names.

use std::{cmp::Ordering, collections::HashMap};

use globset::{GlobBuilder, GlobMatcher};
use tailrace_location::{FileInfo, Store};
use tailrace_model::Result;

use crate::format::bad_setting;

#[derive(Debug)]
pub struct Pattern {
    pub text: String,
    matcher: GlobMatcher,
    /// The part before the first wildcard, which is all that needs listing.
    folder: String,
    depth: usize,
}

impl Pattern {
    pub fn new(field: &str, text: &str) -> Result<Self> {
        let parts: Vec<_> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        if text.starts_with('/') || parts.contains(&"..") || parts.is_empty() {
            let cause = format!("{text} does not name files within the location");
            return Err(bad_setting(field, cause, "write it relative to file.location, without .."));
        }
        let glob = GlobBuilder::new(&parts.join("/")).literal_separator(true).case_insensitive(true).build();
        let glob =
            glob.map_err(|error| bad_setting(field, error, "use * and ? in names, and ** for any folders"))?;
        let folders = &parts[..parts.len() - 1];
        let fixed = folders.iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
        Ok(Self {
            text: text.to_owned(),
            matcher: glob.compile_matcher(),
            folder: parts[..fixed].join("/"),
            depth: if text.contains("**") { usize::MAX } else { parts.len() - fixed },
        })
    }

    pub fn matches(&self, path: &str) -> bool {
        path.starts_with(&self.folder) && self.matcher.is_match(path)
    }
}

/// The location's files at one moment. Each folder is listed once, however many patterns name it.
pub struct Listing<'a> {
    store: &'a dyn Store,
    folders: HashMap<(String, usize), Vec<FileInfo>>,
}

impl<'a> Listing<'a> {
    pub fn new(store: &'a dyn Store) -> Self {
        Self { store, folders: HashMap::new() }
    }

    /// Sorted by the bytes of their paths.
    fn folder(&mut self, folder: &str, depth: usize) -> Result<&[FileInfo]> {
        let key = (folder.to_owned(), depth);
        if !self.folders.contains_key(&key) {
            let mut files = self.store.list(folder, depth)?;
            files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
            self.folders.insert(key.clone(), files);
        }
        Ok(&self.folders[&key])
    }

    pub fn matching(&mut self, pattern: &Pattern) -> Result<impl Iterator<Item = &FileInfo>> {
        let files = self.folder(&pattern.folder, pattern.depth)?;
        // Excel keeps one beside a file that is open.
        let is_lock = |path: &str| path.starts_with("~$") || path.contains("/~$");
        Ok(files.iter().filter(move |file| pattern.matcher.is_match(&file.path) && !is_lock(&file.path)))
    }

    pub fn in_name_order(&mut self, pattern: &Pattern) -> Result<Vec<FileInfo>> {
        let mut files: Vec<_> = self.matching(pattern)?.cloned().collect();
        files.sort_by(|a, b| compare_names(&a.path, &b.path));
        Ok(files)
    }

    pub fn find(&mut self, path: &str) -> Result<Option<&FileInfo>> {
        let files = self.folder(path.rsplit_once('/').map_or("", |(folder, _)| folder), 1)?;
        Ok(files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|index| &files[index]))
    }
}

/// Runs of digits compare as numbers, so that `9.csv` comes before `10.csv`, and case is ignored.
pub fn compare_names(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|piece| {
            if !piece[0].is_ascii_digit() {
                return (piece[0].to_ascii_lowercase(), 0, &[][..]);
            }
            let digits = &piece[piece.iter().take_while(|digit| **digit == b'0').count()..];
            (b'0', digits.len(), digits)
        })
    }
    pieces(a).cmp(pieces(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_as_people_count() {
        let sorted = ["a.csv", "a1.csv", "a02.csv", "a2.csv", "A9.csv", "a10.csv", "b/1.csv"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| compare_names(a, b));
        assert_eq!(names, sorted);
    }

    #[test]
    fn a_pattern_stays_within_the_location() {
        for text in ["../*.csv", "/data/*.csv", "a/../../b", "."] {
            assert_eq!(Pattern::new("files", text).unwrap_err().problem.code, "bad-setting");
        }
        let pattern = Pattern::new("files", "./changes/*.csv").unwrap();
        assert!(pattern.matches("changes/A.CSV") && !pattern.matches("changes/old/a.csv"));
    }
}
