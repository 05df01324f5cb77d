//! Finds which columns a Relation message lists.
//!
//! The message gives names and types in the order of the columns' numbers, but not the numbers, and
//! it may be older than the catalog. Unless a column has been dropped since the last known
//! definition, the order alone decides. Otherwise names and types must single out one reading.

use super::pgoutput::Listed;

/// A column that the table may have had when the message was written.
pub struct Candidate<'a> {
    pub number: u32,
    /// The names and types that it is known to have had. None if it came and went unseen.
    pub looks: Vec<(&'a str, u32)>,
    pub fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It was there before the message and is still there.
    Kept,
    /// It is there now, so the message has it if it has any later one.
    Added,
    /// `seems_later` if the drop got its transaction id after the message's transaction.
    Dropped { seems_later: bool },
}

/// The least count of surprises in which the rest can be read, and whether only one reading has it.
#[derive(Clone, Copy)]
struct Best {
    surprises: u32,
    is_unique: bool,
    takes_next: bool,
}

/// The column number of each listed column. Transaction ids only hint at an order, so they may
/// cast doubt on a reading but never choose one.
pub fn identify(candidates: &[Candidate<'_>], listed: &[&Listed]) -> Option<Vec<u32>> {
    read(candidates, listed, false).filter(|reading| read(candidates, listed, true).as_ref() == Some(reading))
}

fn read(candidates: &[Candidate<'_>], listed: &[&Listed], heeds_ids: bool) -> Option<Vec<u32>> {
    // best[c][l] reads listed[l..] from candidates[c..].
    let mut best = vec![vec![None::<Best>; listed.len() + 1]; candidates.len() + 1];
    best[candidates.len()][listed.len()] = Some(Best { surprises: 0, is_unique: true, takes_next: false });
    for (place, candidate) in candidates.iter().enumerate().rev() {
        for next in 0..=listed.len() {
            let step = |rest: Option<Best>, surprise: bool, takes_next| {
                rest.map(|rest| Best { surprises: rest.surprises + u32::from(surprise), takes_next, ..rest })
            };
            let taking = listed.get(next).and_then(|column| {
                let looks = &candidate.looks;
                let is_strange = !looks.is_empty() && !looks.contains(&(&column.name, column.oid));
                step(best[place + 1][next + 1], is_strange, true)
            });
            let skipping = match candidate.fate {
                Fate::Dropped { seems_later } => step(
                    best[place + 1][next],
                    heeds_ids && seems_later && !candidate.looks.is_empty(),
                    false,
                ),
                Fate::Added if next == listed.len() => step(best[place + 1][next], false, false),
                Fate::Added | Fate::Kept => None,
            };
            best[place][next] = match (taking, skipping) {
                (Some(one), Some(other)) if one.surprises == other.surprises => {
                    Some(Best { is_unique: false, ..one })
                }
                _ => taking.into_iter().chain(skipping).min_by_key(|best| best.surprises),
            };
        }
    }
    best[0][0].filter(|best| best.is_unique)?;
    let mut numbers = Vec::new();
    for (place, candidate) in candidates.iter().enumerate() {
        if best[place][numbers.len()]?.takes_next {
            numbers.push(candidate.number);
        }
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::{Fate::*, *};

    const GONE: Fate = Dropped { seems_later: false };
    const GONE_LATER: Fate = Dropped { seems_later: true };

    fn numbers(table: &[(&str, Fate)], message: &[&str]) -> Option<Vec<u32>> {
        let candidates: Vec<_> = (table.iter().zip(1..))
            .map(|(&(name, fate), number)| Candidate {
                number,
                looks: name.split_whitespace().map(|name| (name, 0)).collect(),
                fate,
            })
            .collect();
        let listed: Vec<_> =
            message.iter().map(|name| Listed { name: (*name).into(), oid: 0, is_key: false }).collect();
        identify(&candidates, &listed.iter().collect::<Vec<_>>())
    }

    #[test]
    fn without_a_drop_the_order_decides() {
        assert_eq!(numbers(&[("a", Kept), ("b", Kept), ("c", Added)], &["b", "a"]), Some(vec![1, 2]));
        assert_eq!(numbers(&[("a", Kept), ("b", Kept)], &["a"]), None);
    }

    #[test]
    fn names_tell_a_dropped_column_from_an_added_one() {
        assert_eq!(numbers(&[("a", Kept), ("b", GONE_LATER), ("c", Added)], &["a", "b"]), Some(vec![1, 2]));
        assert_eq!(numbers(&[("a", Kept), ("b", GONE), ("c", Added)], &["a", "c"]), Some(vec![1, 3]));
        assert_eq!(numbers(&[("a", Kept), ("b", GONE), ("new b", Kept)], &["a", "b"]), Some(vec![1, 3]));
    }

    #[test]
    fn two_readings_give_none() {
        assert_eq!(numbers(&[("a", Kept), ("b", GONE), ("b", Added)], &["a", "b"]), None);
        assert_eq!(numbers(&[("a", Kept), ("", GONE), ("c", Added)], &["a", "c"]), None);
        // b may have been renamed to c before it was dropped.
        assert_eq!(numbers(&[("a", Kept), ("b", GONE_LATER), ("c", Added)], &["a", "c"]), None);
    }
}
