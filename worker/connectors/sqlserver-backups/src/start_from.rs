//! Finds where `spec.changes.startFrom` lies in the chain.

use jiff::tz::TimeZone;
use tailrace_crds::StartFrom;
use tailrace_model::{Error, Kind, Result};
use tailrace_sqlserver_log::{
    Lsn,
    catalog::{Describer, Shape},
};

use crate::{
    follow::{Follower, Glance},
    library::Library,
};

pub fn find(library: &mut Library, wanted: &StartFrom, zone: &TimeZone) -> Result<Lsn> {
    let (shelf, out_of_reach) = (library.shelf()?, |message: String| {
        Error::new(
            Kind::Gap,
            "start-out-of-reach",
            message,
            "correct spec.changes.startFrom, or add the backups that reach it",
        )
    });
    let time = match (&wanted.position, &wanted.time) {
        (Some(position), _) => {
            let (lsn, end) = (position.parse()?, shelf.end().max(shelf.newest_full()?.header.last));
            return if lsn <= end {
                Ok(lsn)
            } else {
                Err(out_of_reach(format!("the backups end at {end}, before {lsn}")))
            };
        }
        (None, time) => time.as_ref().map(|time| time.0).unwrap_or_default(),
    };
    let local = zone.to_datetime(time);
    let full =
        shelf.fulls.iter().rfind(|full| full.header.finished_at().is_some_and(|finished| finished < local));
    let full = full.ok_or_else(|| out_of_reach(format!("no full backup finished before {time}")))?;
    let ticks = local.duration_since(jiff::civil::date(1970, 1, 1).into()).as_nanos() / 100;
    let (mut follower, found) =
        (Follower::new(library.base(full)?.point.clone(), Describer::default()), std::cell::Cell::new(None));
    let commit = |lsn, at: Option<i64>| {
        found.set(found.get().or(at.filter(|at| i128::from(*at) >= ticks).map(|_| lsn)))
    };
    let mut sink = Glance { table: |_: &std::sync::Arc<Shape>, _, _| {}, commit };
    while found.get().is_none() && follower.step(&shelf, &mut sink, |_| Ok(()))? {}
    found.get().ok_or_else(|| out_of_reach(format!("no log backup has a commit at or after {time} yet")))
}
