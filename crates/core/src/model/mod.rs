//! The vocabulary every other module shares. It imports nothing from them.

pub mod check;
pub mod dead_letters;
pub mod envelope;
pub mod event;
pub mod forward;
pub mod gate;
pub mod identity;
pub mod invariant;
pub mod link;
pub mod metric;
pub mod policy;
pub mod run;
pub mod shard;
pub mod text;
