//! `relay`, which ackcheck itself runs in a container beside a compose service.

use std::net::Ipv4Addr;

use futures_util::future::try_join_all;

use super::{Exit, Failure};
use crate::tap::relay;

#[derive(clap::Args)]
pub struct Args {
    /// Where the taps are
    host: String,
    /// A port to listen on, and that of its tap
    #[arg(required = true, value_name = "PORT:TAP", value_parser = ports)]
    ports: Vec<(u16, u16)>,
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let parsed = text.split_once(':').and_then(|(own, tap)| own.parse().ok().zip(tap.parse().ok()));
    parsed.ok_or("expected two port numbers")
}

pub async fn execute(args: &Args) -> Result<Exit, Failure> {
    let serve = |&(own, tap): &(u16, u16)| {
        relay((Ipv4Addr::UNSPECIFIED, own).into(), (args.host.clone(), tap))
    };
    try_join_all(args.ports.iter().map(serve)).await?;
    Ok(Exit::Passed)
}
