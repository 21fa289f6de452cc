//! Proves message delivery through a real broker, under load and faults.
//!
//! Data flows one way: YAML → plan → run → history → ledger → findings → report.

pub mod cli;
pub mod discover;
pub mod fault;
pub mod inspect;
pub mod report;
pub mod run;
pub mod shard;

pub use ackcheck_core::*;
pub use ackcheck_setup::*;
pub use ackcheck_workload::*;
