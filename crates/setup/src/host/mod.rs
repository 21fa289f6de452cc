//! Starts, adopts, faults and stops brokers and workers: containers or process groups.
//!
//! Nothing here knows one broker from another; that is the table in [`crate::broker::shipped`].

mod acquire;
mod config;
mod container;
mod declared;
mod deployment;
mod docker;
mod engine;
mod family;
mod group;
mod home;
pub mod journal;
mod lease;
mod local;
mod lock;
mod manage;
mod node;
pub mod open_files;
mod output;
mod own;
mod plug;
mod ports;
mod program;
mod pull;
mod ready;
mod recover;
mod service;
mod stack;
mod target;
mod tool;
mod worker;

pub use acquire::{Request, acquire};
pub use config::Config;
pub use container::Container;
pub use declared::Declared;
pub use deployment::Runtime;
pub use docker::image;
pub use engine::Engine;
pub use group::Launch;
pub use home::Home;
pub use lease::Lease;
pub use manage::{Status, admin_url, down, status};
pub use output::{Editor, OutputBlock};
pub use own::{acquire_compose, acquire_container};
pub use ports::unused_port;
pub use program::Program;
pub use ready::{answers, first_death, wait_until_ready};
pub use recover::{delete_for_good, recover, remove_leftover_queues};
pub use service::Service;
pub use stack::{ComposeFile, Stack, Taps};
pub use target::Target;
pub use worker::Worker;

/// Told what is taking time, one line at a time.
pub type Progress<'a> = &'a dyn Fn(&str);
