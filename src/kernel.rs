//! The calls to Linux that have no safe wrapper: write leases with the shared descriptor that they need, two
//! settings for many threads, and one socket option.
//!
//! The kernel grants a write lease only while nobody else has the file open, and makes a new
//! `open` wait while it is held. It counts our own opens too, so every SQLite connection to the
//! file is given a duplicate of one descriptor.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_ulong};
use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use parking_lot::Mutex;
use rusqlite::ffi;

type Open = unsafe extern "C" fn(*const c_char, c_int, c_int) -> c_int;

static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

struct Shared {
    /// As SQLite spells it: absolute, and without links.
    path: PathBuf,
    descriptor: RawFd,
}

/// Must outlive every connection to the file: closing it drops this process's POSIX locks.
pub struct SharedFile(File);

impl SharedFile {
    /// SQLite gets `file` whenever it opens `path`, even once that leads to another file or to none.
    pub fn new(path: &Path, file: File) -> io::Result<Self> {
        prepare_for_leases();
        let path = path.canonicalize()?;
        SHARED.lock().push(Shared { path, descriptor: file.as_raw_fd() });
        Ok(Self(file))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Fails with `WouldBlock` while another process has the file open.
    pub fn lease(&self) -> io::Result<Lease<'_>> {
        set_lease(&self.0, libc::F_WRLCK).map(|()| Lease(&self.0))
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        SHARED.lock().retain(|shared| shared.descriptor != self.0.as_raw_fd());
    }
}

pub struct Lease<'a>(&'a File);

impl Lease<'_> {
    /// Fails with `WouldBlock` if the kernel has ended the lease, which it does once an `open` has waited too long.
    pub fn release(self) -> io::Result<()> {
        let file = self.0;
        std::mem::forget(self);
        set_lease(file, libc::F_UNLCK)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // This fails only if the kernel has ended the lease already.
        let _ = set_lease(self.0, libc::F_UNLCK);
    }
}

/// Takes a lease on the file and gives it up again. This process must have no connection to it.
pub fn try_lease(path: &Path) -> io::Result<()> {
    SharedFile::new(path, File::open(path)?)?.lease().map(drop)
}

fn set_lease(file: &File, kind: c_int) -> io::Result<()> {
    match request_lease(file, kind) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            as_user(file.metadata()?.uid(), || request_lease(file, kind))
        }
        result => result,
    }
}

/// Runs `work` with this thread's file system user changed, if the process has CAP_SETUID, and as it is otherwise.
fn as_user<T>(user: libc::uid_t, work: impl FnOnce() -> T) -> T {
    let ours = rustix::process::geteuid().as_raw();
    // SAFETY: the call takes an integer, and affects only this thread.
    unsafe { libc::setfsuid(user) };
    let result = work();
    // SAFETY: as above. A thread may always return to its effective user.
    unsafe { libc::setfsuid(ours) };
    result
}

fn request_lease(file: &File, kind: c_int) -> io::Result<()> {
    // SAFETY: the descriptor is open, and F_SETLEASE takes an integer.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn prepare_for_leases() {
    static PREPARED: Once = Once::new();
    // SAFETY: ignoring a signal installs no handler. The default VFS is static, and its table of
    // system calls holds each under one pointer type; `open` there has the type `Open`.
    PREPARED.call_once(|| unsafe {
        // By default both kill: the first says that someone waits for our lease, the second that a
        // write passed the file size limit, which must fail like any other.
        libc::signal(libc::SIGIO, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let vfs = ffi::sqlite3_vfs_find(std::ptr::null());
        let set_system_call = (*vfs).xSetSystemCall.expect("the unix VFS lets system calls be replaced");
        let replaced =
            set_system_call(vfs, c"open".as_ptr(), Some(std::mem::transmute::<Open, unsafe extern "C" fn()>(open)));
        assert_eq!(replaced, ffi::SQLITE_OK);
    });
}

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite passes a C string that lasts for the call.
    let name = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    if let Some(shared) = SHARED.lock().iter().find(|shared| shared.path == name) {
        // SAFETY: a descriptor stays open while it is listed, and the list is locked.
        return unsafe { libc::fcntl(shared.descriptor, libc::F_DUPFD_CLOEXEC, 3) };
    }
    // SAFETY: these are the arguments that SQLite would have passed itself.
    unsafe { libc::open(path, flags | libc::O_LARGEFILE, mode as libc::c_uint) }
}

/// A path to what the descriptor has open, even if that has no name.
pub fn path_of(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// Moves this thread, and those that it starts, to `SCHED_BATCH`. They keep their share of the processor, but one that is
/// woken lets the one that woke it finish. Work then passes between threads in batches, not an item at a time.
pub fn stop_preempting_on_wake() -> io::Result<()> {
    // SAFETY: zero is a valid `sched_param`, and the only priority of this policy. The other arguments are integers.
    let result = unsafe {
        match libc::sched_getscheduler(0) {
            libc::SCHED_OTHER => libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()),
            // The operator has chosen a policy.
            _ => 0,
        }
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Since Linux 6.17, the table in which a process's threads wait for each other has 16 rows on a small machine. With
/// thousands of threads, each wake-up then searches a long row.
pub fn enlarge_futex_table() -> io::Result<()> {
    const PR_FUTEX_HASH: c_int = 78;
    const SET_SLOTS: c_ulong = 1;
    const ROWS: c_ulong = 1024;
    const NONE: c_ulong = 0;
    // SAFETY: this option takes only integers.
    if unsafe { libc::prctl(PR_FUTEX_HASH, SET_SLOTS, ROWS, NONE, NONE) } == 0 {
        return Ok(());
    }
    match io::Error::last_os_error() {
        // An older kernel has one large table for all processes.
        error if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        error => Err(error),
    }
}

/// Otherwise `bind` takes a port for the socket alone, and connections that closed in the last minute use them all up.
pub fn choose_port_on_connect(socket: &TcpStream) -> io::Result<()> {
    let on: c_int = 1;
    let (value, length) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the descriptor is open, and `value` points to `length` bytes that outlive the call.
    match unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, value, length)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
