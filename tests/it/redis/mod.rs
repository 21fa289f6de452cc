//! What is Redis's alone: consumers that claim, and acks that the tap cannot see.

mod streams;
mod workers;
