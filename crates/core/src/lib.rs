//! What ackcheck does for every message, from the wire to the verdict.

pub mod analysis;
pub mod broker;
pub mod check;
pub mod explain;
pub mod history;
pub mod ledger;
pub mod model;
pub mod numbered;
pub mod observe;
pub mod sync;
pub mod tap;
