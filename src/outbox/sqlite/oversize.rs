//! Marks a huge row without holding it in memory.
//!
//! To change one column, SQLite loads all the others of the row, twice over. So a value that is too
//! large for that is copied to a file in small pieces, and emptied by the statement that marks its row.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension};

use crate::Result;
use crate::error::Context;
use crate::outbox::row::{COLUMNS, RowKey};
use crate::outbox::{TableName, unavailable};
use crate::store::file::folder_of;

const LARGEST_VALUE_IN_PLACE: i64 = 8 << 20;
/// A copy must leave hooklite's own database this much room.
const SPARE_DISK_BYTES: u64 = 256 << 20;
const CANNOT: &str = "cannot set aside a row that is too large to mark";

pub struct Copy {
    pub column: &'static str,
    pub path: PathBuf,
}

/// Copies each huge value of one row into `folder`. `this_row` is a condition that takes `key`.
pub fn copy_out(db: &Connection, table: &TableName, this_row: &str, key: &RowKey, folder: &Path) -> Result<Vec<Copy>> {
    let lengths = COLUMNS.map(|column| format!("coalesce(octet_length({column}), 0)")).join(", ");
    let mut measure = db.prepare_cached(&format!("SELECT {lengths} FROM {table} {this_row}")).context(CANNOT)?;
    let read = |found: &rusqlite::Row<'_>| (0..COLUMNS.len()).map(|index| found.get(index)).collect();
    let lengths: Option<Vec<i64>> = measure.query_row((key.id, &key.uid), read).optional().context(CANNOT)?;

    let mut copies = Vec::new();
    for (column, length) in COLUMNS.into_iter().zip(lengths.unwrap_or_default()) {
        if length <= LARGEST_VALUE_IN_PLACE {
            continue;
        }
        let disk = rustix::fs::statvfs(folder_of(folder)).context(CANNOT)?;
        if disk.f_bavail * disk.f_frsize < length as u64 + SPARE_DISK_BYTES {
            return Err(unavailable(format_args!("{CANNOT}: hooklite's disk lacks room for row {}", key.id)));
        }
        let find = format!("SELECT rowid FROM {table} {this_row}");
        let rowid = db.query_row(&find, (key.id, &key.uid), |found| found.get(0)).context(CANNOT)?;
        let mut value = db.blob_open("main", table.without_schema(), column, rowid, true).context(CANNOT)?;
        let name = format!("{}-{}-{:.64}.{column}", table.without_schema(), key.id, key.uid);
        let path = folder.join(name);
        save(&mut value, folder, &path).context(CANNOT)?;
        copies.push(Copy { column, path });
    }
    Ok(copies)
}

fn save(value: &mut impl io::Read, folder: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = File::create(path)?;
    io::copy(value, &mut file)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    File::open(folder_of(folder))?.sync_all()
}
