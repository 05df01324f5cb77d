//! Reference files: text files that list change files in order.

use tailrace_crds::ReferenceFiles;
use tailrace_location::FileInfo;
use tailrace_model::Result;

use super::Settings;
use crate::{
    format::Format,
    read::{Folder, Next},
    record::{Flaw, Place, Record},
};

#[derive(Clone, Debug)]
pub struct Listed {
    pub path: String,
    pub table: Option<String>,
    pub place: Place,
}

pub struct References {
    pub version: u64,
    pub listed: Vec<Listed>,
    /// Where a last line that may be half written stands.
    pub unfinished: Option<Place>,
}

pub fn read(
    settings: &Settings,
    form: &ReferenceFiles,
    file: &FileInfo,
    is_whole: bool,
) -> Result<References> {
    let folder = Folder { format: Format::lines(&settings.folder.format), ..settings.folder.clone() };
    let (mut reader, mut record, mut listed) = (folder.open(file, is_whole)?, Record::default(), Vec::new());
    loop {
        match reader.next(&mut record)? {
            Next::Record if record.is_empty_row() => {}
            Next::Record => {
                listed.push(line(settings, form, &record).map_err(|flaw| flaw.at(&file.path, record.place))?)
            }
            end => {
                let unfinished = (end == Next::Unfinished).then_some(record.place);
                return Ok(References { version: file.version(), listed, unfinished });
            }
        }
    }
}

fn line(settings: &Settings, form: &ReferenceFiles, record: &Record) -> Result<Listed, Flaw> {
    let unquoted = |text: &str| text.trim().trim_matches('"').to_owned();
    let (table, path) = match record.text.split_once(',') {
        _ if !form.table_prefixed => (None, record.text.as_str()),
        Some((table, path)) => {
            let index = settings.catalog.named(&unquoted(table));
            let index = index
                .ok_or_else(|| Flaw::new("the line's table is not declared", "declare it in file.tables"))?;
            (Some(settings.catalog.tables[index].id().to_owned()), path)
        }
        None => {
            return Err(Flaw::new(
                "the line is not table,path",
                "mend it, or turn referenceFiles.tablePrefixed off",
            ));
        }
    };
    let root = form.strip_prefix.clone().unwrap_or_else(|| own_root(settings));
    let path = within(&root, &unquoted(path)).ok_or_else(outside)?;
    Ok(Listed { path, table, place: record.place })
}

fn own_root(settings: &Settings) -> String {
    let store = &settings.folder.store;
    let absolute = std::fs::canonicalize(store.name()).ok().filter(|_| !store.is_object_store());
    absolute.map_or_else(|| store.name(), |root| root.display().to_string())
}

pub fn outside() -> Flaw {
    Flaw::new(
        "the path leads outside the endpoint's location",
        "list a path within it, or set referenceFiles.stripPrefix to what the paths call it",
    )
}

/// The path relative to the location, which is called `root`. Windows ignores case, so this does too.
fn within(root: &str, path: &str) -> Option<String> {
    let parts =
        |path| str::split(path, ['/', '\\']).filter(|part| !["", "."].contains(part)).collect::<Vec<_>>();
    let (root, all) = (parts(root), parts(path));
    let is_same = |(a, b): (&&str, &&str)| a.to_lowercase() == b.to_lowercase();
    let is_absolute = path.starts_with(['/', '\\']) || all.first()?.ends_with(':');
    let rest = match all.split_at_checked(root.len()) {
        Some((start, rest)) if start.iter().zip(&root).all(is_same) => rest,
        _ if is_absolute => return None,
        _ => &all[..],
    };
    (!rest.is_empty() && !rest.contains(&"..")).then(|| rest.join("/"))
}

#[cfg(test)]
mod tests {
    use super::within;

    #[test]
    fn paths_are_found_within_the_location_or_not_at_all() {
        for (root, path, expected) in [
            (r"D:\Exports\", r"d:\exports\cdc\a.csv", Some("cdc/a.csv")),
            (r"\\nas\drop", r"\\NAS\drop\a.csv", Some("a.csv")),
            ("/data", r".\cdc\a.csv", Some("cdc/a.csv")),
            ("/data", "/data/a.csv", Some("a.csv")),
            ("s3://bucket/drop", "s3://bucket/drop/a.csv", Some("a.csv")),
            ("s3://bucket/drop", "s3://other/drop/a.csv", None),
            ("/data", "/database/a.csv", None),
            ("/data", "/data/../a.csv", None),
            ("/data", r"..\a.csv", None),
            ("/data", r"C:\a.csv", None),
        ] {
            assert_eq!(within(root, path).as_deref(), expected, "{path}");
        }
    }
}
