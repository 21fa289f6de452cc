//! Fills a pipe from its reading end, so that its writers block. Linux only.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
};

use rustix::io::{ioctl_fionread, read};

const FILLER: u8 = 0xff;

/// Filler in a pipe. Linux adds a write to the pipe's last page only if it fits there whole.
pub struct Plug {
    capacity_bytes: usize,
    filler_bytes: usize,
    /// Nobody else wrote while it went in, so the room is what was asked for.
    pub is_exact: bool,
}

impl Plug {
    /// Empties a non-blocking pipe and fills all but `room` of it. Gives what it held.
    pub fn insert(pipe: &impl AsFd, room: usize) -> io::Result<(Vec<u8>, Self)> {
        let pipe = pipe.as_fd();
        let capacity_bytes = capacity(pipe)?;
        let filler = vec![FILLER; capacity_bytes.saturating_sub(room)];
        // A file description of our own, so that the program's stays blocking.
        let mut writer = File::options()
            .write(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(format!("/proc/self/fd/{}", pipe.as_raw_fd()))?;
        let held = read_once(pipe, capacity_bytes);
        let filler_bytes = writer.write(&filler).unwrap_or(0);
        let is_exact =
            filler_bytes == filler.len() && ioctl_fionread(pipe) == Ok(filler_bytes as u64);
        Ok((held, Self { capacity_bytes, filler_bytes, is_exact }))
    }

    /// Empties the pipe, and gives what it held besides the filler.
    pub fn pull(self, pipe: &impl AsFd) -> Vec<u8> {
        let (mut held, mut run) = (read_once(pipe.as_fd(), self.capacity_bytes), 0);
        let last = held.iter().position(|byte| {
            run = if *byte == FILLER { run + 1 } else { 0 };
            run == self.filler_bytes
        });
        if let Some(last) = last {
            held.drain(last + 1 - self.filler_bytes..last + 1);
        }
        held
    }
}

/// One read takes all that a pipe holds, and nothing of a write that was waiting for room.
fn read_once(pipe: BorrowedFd<'_>, capacity_bytes: usize) -> Vec<u8> {
    let mut held = vec![0; capacity_bytes];
    let length = read(pipe, &mut held[..]).unwrap_or(0);
    held.truncate(length);
    held
}

#[cfg(target_os = "linux")]
fn capacity(pipe: BorrowedFd<'_>) -> io::Result<usize> {
    Ok(rustix::pipe::fcntl_getpipe_size(pipe)?)
}

#[cfg(not(target_os = "linux"))]
fn capacity(_: BorrowedFd<'_>) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
