//! Proves message delivery through a real broker, under load and faults.
//!
//! Data flows one way: YAML → plan → run → history → ledger → findings → report.

pub mod analysis;
pub mod broker;
pub mod check;
mod checkout;
pub mod cli;
pub mod discover;
pub mod explain;
pub mod fault;
pub mod history;
pub mod host;
pub mod inspect;
pub mod ledger;
pub mod model;
pub mod observe;
pub mod recorder;
pub mod report;
pub mod run;
pub mod scenario;
pub mod shard;
mod sync;
pub mod tap;
pub mod workload;
