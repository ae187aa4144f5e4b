//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel kill the child when the thread that spawns it ends.
pub(crate) fn die_with_parent(command: &mut Command) {
    let parent = getpid();
    let hook = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before the call above.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: the hook only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(hook) };
}

/// Lets the child read a terminal on its standard input from outside the foreground process group.
/// Job control would stop it for that, but applies only to a process's controlling terminal.
pub(crate) fn give_up_terminal(command: &mut Command) {
    let hook = || {
        // SAFETY: this request takes no argument. It fails harmlessly on anything else.
        unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCNOTTY) };
        Ok(())
    };
    // SAFETY: the hook only makes a system call.
    unsafe { command.pre_exec(hook) };
}

/// Lets the child inherit `descriptor`, and returns the path under which it can open it.
#[cfg(feature = "slurm")]
pub(crate) fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) -> String {
    use rustix::io::{FdFlags, fcntl_setfd};

    let path = format!("/dev/fd/{}", descriptor.as_raw_fd());
    // SAFETY: the hook only makes a system call.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
    path
}

/// Whether `descriptor` is open and would survive `exec`, as every inherited one has.
pub(crate) fn is_inherited(descriptor: RawFd) -> bool {
    // SAFETY: reading the flags of any number, open or not, changes nothing.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) == 0 }
}

/// Keeps an inherited descriptor from this process's children.
pub(crate) fn keep_from_children(descriptor: RawFd) {
    // SAFETY: it neither closes nor replaces a descriptor, whoever may own this one.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
}

/// Duplicates an inherited descriptor, which nothing in this program owns.
pub(crate) fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it neither closes nor replaces a descriptor.
    let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made `copy`, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// The id of the process at the other end of a Unix socket, or 0 if that is in another namespace.
/// The call in rustix has no room for a 0.
pub(crate) fn peer_process(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (room, mut length) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes to `room`, and any make a valid `ucred`.
    let outcome = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, room, &mut length)
    };
    if outcome == 0 { Ok(peer.pid.cast_unsigned()) } else { Err(io::Error::last_os_error()) }
}

/// Whether this process ignores `signal`, as it does `SIGHUP` under `nohup`.
pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has `hook` called with the exit code when this process exits. Only glibc passes that on, so with
/// another C library the code is always 0. Only one hook can be set.
pub(crate) fn at_exit(hook: fn(i32)) -> io::Result<()> {
    static HOOK: OnceLock<fn(i32)> = OnceLock::new();
    extern "C" fn call(code: c_int, _: *mut c_void) {
        HOOK.get().inspect(|hook| hook(code));
    }
    HOOK.set(hook).map_err(|_| io::ErrorKind::AlreadyExists)?;

    #[cfg(target_env = "gnu")]
    let outcome = {
        unsafe extern "C" {
            fn on_exit(function: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
        }
        // SAFETY: the function is sound to call at any time, and ignores its pointer.
        unsafe { on_exit(call, std::ptr::null_mut()) }
    };
    #[cfg(not(target_env = "gnu"))]
    let outcome = {
        extern "C" fn call_with_zero() {
            call(0, std::ptr::null_mut());
        }
        // SAFETY: the function is sound to call at any time.
        unsafe { libc::atexit(call_with_zero) }
    };
    if outcome == 0 { Ok(()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
}
