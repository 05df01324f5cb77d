//! A database that keeps pages and a log as SQL Server does, and takes backups of them.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::DateTime};
use tailrace_sqlserver_log::Lsn;

use super::{
    Fields, TableSpec,
    block::{Log, checksum},
    container::{Set, media_header},
    record::{COMPENSATION, Head, REPLICATE, Spot},
    row::Stored,
};

const PAGE: usize = 8192;
const FREE_SPACE_PAGES: u32 = 8088;
const INSERT: u8 = 2;
const DELETE: u8 = 3;
const MODIFY: u8 = 4;
const HEAP: u8 = 1;
const CLUSTERED: u8 = 2;
const TEXT: u8 = 5;

/// A partition, as records name it.
#[derive(Clone, Copy)]
pub struct Storage {
    pub partition: u64,
    pub unit: u64,
    pub(super) context: u8,
    /// Where a row's key stands, for the index record of an update.
    pub(super) key_bytes: usize,
    pub(super) is_replicated: bool,
}

impl Storage {
    pub(super) fn new(partition: u64, unit: u64, key_bytes: usize) -> Self {
        Self {
            partition,
            unit,
            context: if key_bytes > 0 { CLUSTERED } else { HEAP },
            key_bytes,
            is_replicated: false,
        }
    }
}

#[derive(Clone)]
pub struct Table {
    pub spec: TableSpec,
    pub(super) object: u32,
    pub storage: Storage,
}

/// Where a row is.
#[derive(Clone, Copy)]
pub struct Rid {
    storage: Storage,
    page: u32,
    slot: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transaction(u32);

#[derive(Clone)]
struct Page {
    kind: u8,
    unit: u64,
    lsn: Lsn,
    rows: Vec<Vec<u8>>,
    used: usize,
}

struct Open {
    begin: Lsn,
    last: Lsn,
    replicated: u32,
    /// Each change with the record before it, and the row that it replaced.
    undo: Vec<(Lsn, Rid, Vec<u8>)>,
}

/// The pages of a full backup that is under way.
pub struct FullBackup {
    first: Lsn,
    pages: BTreeMap<u32, Page>,
}

pub struct Database {
    pub name: String,
    /// The recovery fork.
    pub history: u8,
    /// It moves a second with each commit and backup.
    pub clock: DateTime,
    /// Each commit ends its block, as on a quiet server.
    pub flushes: bool,
    log: Log,
    backed_up: Lsn,
    pages: BTreeMap<u32, Page>,
    /// By allocation unit, the page that takes its next row.
    last_pages: BTreeMap<u64, u32>,
    open: BTreeMap<Transaction, Open>,
    pub(super) next_id: u32,
    /// The rows of the catalog, by their table and key.
    pub(super) catalog: BTreeMap<(u64, Vec<u8>), Rid>,
}

impl Database {
    pub fn new(name: &str) -> Self {
        let (log, pages, last_pages, open, catalog, backed_up) = Default::default();
        let (name, clock) = (name.into(), jiff::civil::date(2026, 3, 1).at(12, 0, 0, 0));
        let mut database = Self {
            name,
            history: 1,
            clock,
            flushes: true,
            log,
            backed_up,
            pages,
            last_pages,
            open,
            next_id: 1000,
            catalog,
        };
        database.create_catalog();
        database.backed_up = database.log.flush();
        database
    }

    pub(super) fn fresh_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id
    }

    fn stored_time(&self) -> [u8; 8] {
        let seconds = self.clock.duration_since(jiff::civil::date(1900, 1, 1).into()).as_secs() as u64;
        (((seconds / 86_400) << 32) | (seconds % 86_400 * 300)).to_le_bytes()
    }

    pub fn begin(&mut self) -> Transaction {
        self.begin_named("user_transaction", false)
    }

    pub fn begin_named(&mut self, name: &str, is_system: bool) -> Transaction {
        let id = self.fresh_id();
        let begin = self.log.append(Head { transaction: id, ..Head::default() }.begin(
            name,
            is_system,
            self.stored_time(),
        ));
        self.open.insert(Transaction(id), Open { begin, last: begin, replicated: 0, undo: Vec::new() });
        Transaction(id)
    }

    fn state(&mut self, transaction: Transaction) -> &mut Open {
        self.open.get_mut(&transaction).expect("the transaction is open")
    }

    /// Logs whatever `build` makes of the header.
    pub fn write(
        &mut self,
        transaction: Transaction,
        mut head: Head,
        build: impl FnOnce(Head) -> Vec<u8>,
    ) -> Lsn {
        (head.transaction, head.previous) = (transaction.0, self.state(transaction).last);
        let lsn = self.log.append(build(head));
        let open = self.state(transaction);
        open.replicated += u32::from(head.flags & REPLICATE != 0);
        // A compensation record points past what it undoes.
        open.last = if head.flags & COMPENSATION == 0 { lsn } else { open.last };
        lsn
    }

    pub fn commit(&mut self, transaction: Transaction) -> Lsn {
        self.end(transaction, 0x81)
    }

    /// As if a replicated record had been lost on the way.
    pub fn miscount(&mut self, transaction: Transaction) {
        self.state(transaction).replicated += 1;
    }

    fn end(&mut self, transaction: Transaction, operation: u8) -> Lsn {
        self.clock = self.clock.saturating_add(1.second());
        let (time, open) = (self.stored_time(), self.state(transaction));
        let (begin, replicated) = (open.begin, open.replicated);
        let lsn = self.write(transaction, Head { operation, ..Head::default() }, |head| {
            head.end(time, begin, replicated)
        });
        self.open.remove(&transaction);
        if self.flushes {
            self.log.flush();
        }
        lsn
    }

    /// Runs `work` as one transaction.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Self, Transaction) -> T) -> T {
        let transaction = self.begin();
        let outcome = work(self, transaction);
        self.commit(transaction);
        outcome
    }

    pub fn savepoint(&mut self, transaction: Transaction) -> usize {
        self.state(transaction).undo.len()
    }

    pub fn rollback_to(&mut self, transaction: Transaction, savepoint: usize) {
        for (previous, rid, old) in self.state(transaction).undo.split_off(savepoint).into_iter().rev() {
            self.state(transaction).last = previous;
            self.put(transaction, rid, old, COMPENSATION);
        }
    }

    pub fn rollback(&mut self, transaction: Transaction) {
        self.rollback_to(transaction, 0);
        self.end(transaction, 0x82);
    }

    pub fn insert(&mut self, transaction: Transaction, table: &Table, values: &[Stored]) -> Rid {
        self.insert_row(transaction, table.storage, table.spec.pack(values))
    }

    /// Logs the whole row if the table has CDC, and otherwise the bytes that differ.
    pub fn update(&mut self, transaction: Transaction, table: &Table, rid: Rid, values: &[Stored]) {
        self.change_row(transaction, rid, table.spec.pack(values));
    }

    pub fn delete(&mut self, transaction: Transaction, rid: Rid) {
        self.change_row(transaction, rid, Vec::new());
    }

    pub fn row(&self, rid: Rid) -> &[u8] {
        &self.pages[&rid.page].rows[rid.slot]
    }

    pub fn insert_row(&mut self, transaction: Transaction, storage: Storage, row: Vec<u8>) -> Rid {
        let has_room = |page: &&u32| self.pages[page].used + row.len() + 2 <= PAGE - 96 - 256;
        let page = self.last_pages.get(&storage.unit).filter(has_room).copied();
        let page = page.unwrap_or_else(|| self.allocate(transaction, storage, &[]));
        let rid = Rid { storage, page, slot: self.pages[&page].rows.len() };
        self.pages.entry(page).and_modify(|page| page.rows.push(Vec::new()));
        self.change_row(transaction, rid, row);
        rid
    }

    pub(super) fn change_row(&mut self, transaction: Transaction, rid: Rid, row: Vec<u8>) {
        let previous = self.state(transaction).last;
        let old = self.put(transaction, rid, row, if rid.storage.is_replicated { REPLICATE } else { 0 });
        self.state(transaction).undo.push((previous, rid, old));
    }

    /// An empty row is none. Returns the one that it replaces.
    fn put(&mut self, transaction: Transaction, rid: Rid, new: Vec<u8>, flags: u16) -> Vec<u8> {
        let (Storage { partition, unit, context, key_bytes, .. }, page) =
            (rid.storage, &self.pages[&rid.page]);
        let at = Spot { page: rid.page, slot: rid.slot, unit, page_lsn: page.lsn, partition };
        let old = Some(page.rows[rid.slot].clone())
            .filter(|row| row.first().is_some_and(|status| status & 0x0E != 0x0C))
            .unwrap_or_default();
        let (logged_old, locks) = (if flags == COMPENSATION { &[][..] } else { &old }, &[7; 26][..]);
        let (head, mut kept) =
            (|operation, context| Head { flags, operation, context, ..Head::default() }, new.clone());
        let lsn = if old.is_empty() {
            self.write(transaction, head(INSERT, context), |head| head.row(at, (0, 0), &[&new, &[], locks]))
        } else if new.is_empty() {
            kept = if context == CLUSTERED { [&[old[0] | 0x0C], &old[1..]].concat() } else { kept };
            let context = if context == CLUSTERED { 0x13 } else { context };
            self.write(transaction, head(DELETE, context), |head| head.row(at, (0, 0), &[logged_old, locks]))
        } else {
            let (start, end) = if flags == REPLICATE { (0, 0) } else { common_ends(&old, &new) };
            let key = if key_bytes > 0 {
                [&[0x16], &old[4..4 + key_bytes], &[1, 0, 0]].concat()
            } else {
                Vec::new()
            };
            let elements = [
                logged_old.get(start..old.len() - end).unwrap_or_default(),
                &new[start..new.len() - end],
                &key,
                locks,
            ];
            self.write(transaction, head(MODIFY, context), |head| {
                head.row(at, (start, old.len() - end - start), &elements)
            })
        };
        self.pages.entry(rid.page).and_modify(|page| {
            page.used = page.used + kept.len() + 2 - page.rows[rid.slot].len();
            (page.lsn, page.rows[rid.slot]) = (lsn, kept);
        });
        old
    }

    /// With `content`, the page is logged whole, as a bulk load logs it.
    pub fn allocate(&mut self, transaction: Transaction, storage: Storage, content: &[&[u8]]) -> u32 {
        let after = self.pages.last_key_value().map_or(16, |(last, _)| last + 1);
        let (page, kind) = (
            after + u32::from(after.is_multiple_of(FREE_SPACE_PAGES)),
            if storage.context == TEXT { 3 } else { 1 },
        );
        let states = Spot {
            page: (page - page % FREE_SPACE_PAGES).max(1),
            unit: 99 << 16,
            partition: 99 << 16,
            ..Spot::default()
        };
        let head = Head { operation: MODIFY, context: 0x0B, ..Head::default() };
        let offset = 4 + (page % FREE_SPACE_PAGES) as usize;
        self.write(transaction, head, |head| head.row(states, (offset, 1), &[&[0], &[0x40]]));
        let at = Spot { page, slot: 0xFFFF, unit: storage.unit, ..Spot::default() };
        let lsn = self.write(transaction, Head { context: HEAP, ..Head::default() }, |head| {
            head.format(at, kind, content)
        });
        self.pages.insert(page, Page { kind, unit: storage.unit, lsn, rows: Vec::new(), used: 0 });
        self.last_pages.insert(storage.unit, page);
        page
    }

    /// Without a record, since the tests that follow pages do not truncate.
    pub(super) fn free(&mut self, unit: u64) {
        self.last_pages.remove(&unit);
        self.pages.values_mut().filter(|page| page.unit == unit).for_each(|page| page.rows.clear());
    }

    /// Writes a value outside the row that is to hold it.
    pub fn large_value(&mut self, transaction: Transaction, table: &Table, value: &[u8]) -> Stored {
        let storage = Storage {
            unit: table.storage.unit + (1 << 16),
            context: TEXT,
            is_replicated: false,
            ..table.storage
        };
        let (mut pointer, mut length) = (Fields::new(12).set(0, [4]).0, 0);
        for piece in value.chunks(7000) {
            let fragment =
                Fields::new(14 + piece.len()).set(0, [8]).u16(2, 14 + piece.len()).u16(12, 3).set(14, piece);
            let rid = self.insert_row(transaction, storage, fragment.0);
            length += piece.len() as u32;
            pointer.extend(Fields::new(12).u32(0, length).u32(4, rid.page).u16(8, 1).u16(10, rid.slot).0);
        }
        Stored::Pointer(pointer)
    }

    pub fn full_backup(&mut self) -> Vec<u8> {
        let started = self.start_full_backup();
        self.finish_full_backup(started)
    }

    pub fn start_full_backup(&mut self) -> FullBackup {
        let first = self.open.values().map(|open| open.begin).fold(self.log.flush(), Lsn::min);
        FullBackup { first, pages: self.pages.clone() }
    }

    /// The backup gets to these pages only now.
    pub fn copy_pages(&self, backup: &mut FullBackup, mut is_copied: impl FnMut(u32) -> bool) {
        let later =
            self.pages.iter().filter(|(number, _)| backup.pages.contains_key(number) && is_copied(**number));
        backup.pages.extend(later.map(|(number, page)| (*number, page.clone())).collect::<Vec<_>>());
    }

    pub fn finish_full_backup(&mut self, FullBackup { first, pages }: FullBackup) -> Vec<u8> {
        self.log.append(Head { operation: 0x96, ..Head::default() }.bare());
        self.backup(b'D', first, &data_file(&pages))
    }

    pub fn log_backup(&mut self) -> Vec<u8> {
        self.log_backup_with_pages(None)
    }

    /// It takes the pages of a table that was minimally logged along.
    pub fn log_backup_with_pages(&mut self, table: Option<&Table>) -> Vec<u8> {
        let pages = table
            .map(|table| self.pages.clone().into_iter().filter(|(_, page)| page.unit == table.storage.unit));
        let file = self.backup(
            b'L',
            self.backed_up,
            &pages.map(|pages| data_file(&pages.collect())).unwrap_or_default(),
        );
        self.backed_up = self.log.flush();
        let needed = self.open.values().map(|open| open.begin).fold(self.backed_up, Lsn::min);
        self.log.runs = self.log.since(needed);
        file
    }

    pub fn copy_only_log_backup(&mut self) -> Vec<u8> {
        self.backup(b'L', self.backed_up, &[])
    }

    fn backup(&mut self, kind: u8, first: Lsn, pages: &[u8]) -> Vec<u8> {
        self.clock = self.clock.saturating_add(1.second());
        let (last, database, history, finished) =
            (self.log.flush(), &self.name.clone(), self.history, self.clock);
        let set = Set { kind, database, history, first, last, finished, pages, log: self.log.since(first) };
        [media_header(self.fresh_id().into()), set.bytes()].concat()
    }

    /// One file that holds the sets of several.
    pub fn appended(files: &[Vec<u8>]) -> Vec<u8> {
        let header = media_header(7);
        let sets = files.iter().map(|file| &file[header.len()..]);
        [&header[..]].into_iter().chain(sets).collect::<Vec<_>>().concat()
    }
}

/// How many bytes two rows share at their start, and then at their end.
fn common_ends(old: &[u8], new: &[u8]) -> (usize, usize) {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    (start, old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count())
}

fn data_file(pages: &BTreeMap<u32, Page>) -> Vec<u8> {
    let count = (pages.last_key_value().map_or(16, |(last, _)| last + 1)).next_multiple_of(8);
    let header =
        |number: u32, kind: u8| Fields::new(PAGE).set(0, [1, kind]).u16(4, 0x200).u32(32, number).u16(36, 1);
    let page = |number: u32| match pages.get(&number) {
        Some(Page { kind, unit, lsn, rows, .. }) => {
            let fields = header(number, *kind).u16(6, (unit >> 48) as usize).u32(24, (unit >> 16) as u32);
            let (mut fields, mut offset) = (fields.u16(22, rows.len()).lsn(40, *lsn), 96);
            for (slot, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
                (fields, offset) =
                    (fields.set(offset, row).u16(PAGE - 2 - 2 * slot, offset), offset + row.len());
            }
            Some(fields)
        }
        None if number == 9 => Some(header(number, 13).u32(488, 0x3400_D008)),
        None if number == 1 || number > 0 && number.is_multiple_of(FREE_SPACE_PAGES) => {
            let first = number - number % FREE_SPACE_PAGES;
            let states =
                (first..first + FREE_SPACE_PAGES).map(|page| 0x40 * u8::from(pages.contains_key(&page)));
            Some(header(number, 11).set(100, states.collect::<Vec<_>>()))
        }
        None => None,
    };
    let sealed = |page: Fields| (checksum(&page.0), page);
    (0..count)
        .flat_map(|number| page(number).map(sealed).map_or(vec![0; PAGE], |(sum, page)| page.u32(60, sum).0))
        .collect()
}
