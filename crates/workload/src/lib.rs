//! The clients of a run, and the record of what they did.

pub mod recorder;
pub mod workload;

use ackcheck_core::*;
use ackcheck_setup::*;

/// The protocol libraries allocate for every header, and one frees on another thread. It is set
/// here because the program's own crate is not optimised.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
