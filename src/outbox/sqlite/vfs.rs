//! A file layer for SQLite that takes no locks, and neither creates, writes nor deletes a file.
//!
//! SQLite's own layers do, even for a read-only connection: they create a `-wal` that is missing,
//! and delete one that lies beside an empty file, such as one that `cp` has just begun.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::Once;

use rusqlite::ffi::{self, sqlite3_file, sqlite3_filename, sqlite3_vfs};

const NAME: &CStr = c"hooklite-read-only";

/// The layer's name, to open a connection with.
pub fn read_only() -> &'static CStr {
    static REGISTERED: Once = Once::new();
    // SAFETY: the copy shares only static data with its original, and is never freed.
    REGISTERED.call_once(|| unsafe {
        let vfs = sqlite3_vfs { zName: NAME.as_ptr(), xOpen: Some(open), xDelete: Some(delete), ..*without_locks() };
        assert_eq!(ffi::sqlite3_vfs_register(Box::leak(Box::new(vfs)), 0), ffi::SQLITE_OK);
    });
    NAME
}

fn without_locks() -> *mut sqlite3_vfs {
    // SAFETY: the name is a C string.
    let vfs = unsafe { ffi::sqlite3_vfs_find(c"unix-none".as_ptr()) };
    assert!(!vfs.is_null(), "SQLite has this layer on every Unix");
    vfs
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    path: sqlite3_filename,
    file: *mut sqlite3_file,
    mut flags: c_int,
    granted: *mut c_int,
) -> c_int {
    // A file without a name is SQLite's own, for sorting.
    if !path.is_null() {
        flags &= !(ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_CREATE);
        flags |= ffi::SQLITE_OPEN_READONLY;
    }
    // SAFETY: the original is static, and gets the arguments that SQLite passed, with valid flags.
    unsafe { (*without_locks()).xOpen.expect("every layer opens files")(vfs, path, file, flags, granted) }
}

extern "C" fn delete(_: *mut sqlite3_vfs, _: *const c_char, _: c_int) -> c_int {
    ffi::SQLITE_OK
}
