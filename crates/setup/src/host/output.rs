//! Copies a program's output from its pipe to its log, and can block that pipe.

use std::{
    borrow::Cow,
    fs::File,
    io::Write,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::timeout,
};

use super::plug::Plug;

const LOG_CAP_BYTES: u64 = 16 << 20;
/// A longer line is cut into pieces.
const MAX_LINE_BYTES: usize = 64 << 10;
/// An attempt to block the pipe fails if the program writes in the same few microseconds.
const BLOCK_ATTEMPTS: u32 = 50;

/// Sees all of the output, some whole lines at a time, and gives what the log is to hold.
pub type Editor = Box<dyn Fn(&[u8]) -> Cow<'_, [u8]> + Send + Sync>;

/// A log file of bounded size.
pub struct CappedLog {
    file: File,
    offered_bytes: AtomicU64,
    pub editor: OnceLock<Editor>,
}

impl CappedLog {
    pub fn new(file: File) -> Self {
        Self { file, offered_bytes: AtomicU64::new(0), editor: OnceLock::new() }
    }

    fn write(&self, lines: &[u8]) {
        let lines = self.editor.get().map_or(lines.into(), |edit| edit(lines));
        let before = self.offered_bytes.fetch_add(lines.len() as u64, Ordering::Relaxed);
        if before < LOG_CAP_BYTES {
            let _ = (&self.file).write_all(&lines);
            if before + lines.len() as u64 >= LOG_CAP_BYTES {
                let _ = writeln!(&self.file, "\n[ackcheck: the rest of this log was dropped]");
            }
        }
    }
}

/// While this lives, the program's output is not read, and a write that does not fit blocks it.
pub struct OutputBlock {
    _resume: oneshot::Sender<()>,
}

/// The room to leave in the pipe, and where to send the guard.
type BlockRequest = (usize, oneshot::Sender<OutputBlock>);

/// The task that copies the output of one life of a program.
pub struct Copying {
    task: JoinHandle<()>,
    requests: mpsc::Sender<BlockRequest>,
}

impl Copying {
    pub fn start(pipe: pipe::Receiver, log: Arc<CappedLog>) -> Self {
        let (requests, inbox) = mpsc::channel(1);
        Self {
            task: tokio::spawn(Copier { pipe, log, unwritten: Vec::new() }.run(inbox)),
            requests,
        }
    }

    /// `None` if the output has ended, is blocked already, or cannot be blocked.
    pub async fn block(&self, room: usize) -> Option<OutputBlock> {
        let (reply, block) = oneshot::channel();
        self.requests.send((room, reply)).await.ok()?;
        block.await.ok()
    }

    /// Once the program has been killed, waits for the last of its output, blocked or not.
    pub async fn finish(self, patience: Duration) {
        drop(self.requests);
        let _ = timeout(patience, self.task).await;
    }
}

/// The state of a [`Copying`] task.
struct Copier {
    pipe: pipe::Receiver,
    log: Arc<CappedLog>,
    /// The beginning of a line.
    unwritten: Vec<u8>,
}

impl Copier {
    /// Reads on past the cap and past a full disk: a blocked pipe would stall the worker.
    async fn run(mut self, mut requests: mpsc::Receiver<BlockRequest>) {
        let mut chunk = vec![0; 16 << 10];
        loop {
            tokio::select! {
                read = self.pipe.read(&mut chunk) => match read {
                    Ok(length @ 1..) => self.take(&chunk[..length]),
                    _ => break,
                },
                Some(request) = requests.recv() => if !self.block(request, &mut requests).await {
                    break;
                },
            }
            // A flood must not keep the rest of the run waiting.
            tokio::task::yield_now().await;
        }
        self.log.write(&self.unwritten);
    }

    /// Whether to read on. If the program was ended meanwhile, a process that is slow to die could
    /// still finish its blocked write once there is room, so nothing more is read.
    async fn block(
        &mut self,
        (room, reply): BlockRequest,
        requests: &mut mpsc::Receiver<BlockRequest>,
    ) -> bool {
        let Some(plug) = self.plug(room) else { return true };
        let (_resume, mut resumed) = oneshot::channel();
        let _ = reply.send(OutputBlock { _resume });
        let reads_on = loop {
            tokio::select! {
                biased;
                _ = &mut resumed => break true,
                request = requests.recv() => if request.is_none() {
                    break false;
                },
            }
        };
        self.take(&plug.pull(&self.pipe));
        reads_on
    }

    fn plug(&mut self, room: usize) -> Option<Plug> {
        for _ in 0..BLOCK_ATTEMPTS {
            let (written_so_far, plug) = Plug::insert(&self.pipe, room).ok()?;
            self.take(&written_so_far);
            if plug.is_exact {
                return Some(plug);
            }
            self.take(&plug.pull(&self.pipe));
        }
        None
    }

    fn take(&mut self, chunk: &[u8]) {
        let unwritten = &mut self.unwritten;
        unwritten.extend_from_slice(chunk);
        let whole = match chunk.iter().rev().position(|byte| *byte == b'\n') {
            Some(after) => unwritten.len() - after,
            // Between words if it can be, since half a secret would not be recognised.
            None if unwritten.len() > MAX_LINE_BYTES => {
                let space = unwritten.iter().rposition(u8::is_ascii_whitespace);
                space.map_or(unwritten.len(), |space| space + 1)
            }
            None => return,
        };
        self.log.write(&unwritten[..whole]);
        unwritten.drain(..whole);
    }
}
