//! What a run needs before its first message: a plan, and a broker to run it on.

mod checkout;
pub mod host;
pub mod scenario;

use ackcheck_core::*;
