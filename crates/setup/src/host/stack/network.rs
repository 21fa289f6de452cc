//! The copy's network, and where this machine listens for the containers on it.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, TcpListener},
};

use anyhow::{Context, Result};
use bollard::{
    Docker,
    models::{IpamConfig, NetworkCreateRequest},
    query_parameters::{InspectContainerOptions, InspectNetworkOptions},
};
use serde_json::Value;

use super::{Project, copy::NETWORK, file::entries};
use crate::{
    host::{docker::PROJECT, engine::found},
    tap::Interface,
};

/// Makes the model's own network. Compose would do so only as it starts the first container, by
/// when the taps must know whom to admit.
pub async fn create(project: &Project, model: &Value) -> Result<Interface> {
    let client = project.engine.client().await?;
    let request = NetworkCreateRequest {
        name: model["networks"][NETWORK]["name"].as_str().unwrap_or_default().to_owned(),
        labels: Some([(PROJECT.to_owned(), project.name.clone())].into()),
        ..<_>::default()
    };
    client.create_network(request).await.context("cannot make the stack's network")?;
    // An engine in a virtual machine has its bridge there, and carries its containers to loopback.
    let Some(gateway) = gateway(client).await else { return Ok(Interface::loopback()) };
    let mut all = Vec::new();
    for network in joined(client, model).await? {
        all.extend(ranges(client, &network).await?);
    }
    let subnets = all.into_iter().filter_map(|range| range.subnet?.parse().ok());
    Ok(Interface::only_for(gateway, subnets))
}

/// Every network that a container of the copy may send from.
async fn joined(client: &Docker, model: &Value) -> Result<BTreeSet<String>> {
    let named = entries(&model["networks"]).filter_map(|(_, it)| it["name"].as_str());
    let mut networks = BTreeSet::from_iter(named.map(str::to_owned));
    for mode in entries(&model["services"]).filter_map(|(_, it)| it["network_mode"].as_str()) {
        match mode.split_once(':') {
            None => networks.extend([mode.to_owned()]),
            Some(("container", name)) => {
                let inspected = client.inspect_container(name, None::<InspectContainerOptions>);
                let own = found(inspected.await)?.and_then(|it| it.network_settings?.networks);
                networks.extend(own.unwrap_or_default().into_keys());
            }
            // Another service of the copy.
            Some(_) => {}
        }
    }
    Ok(networks)
}

/// None for a network that is missing, which compose goes on to explain.
async fn ranges(client: &Docker, network: &str) -> Result<Vec<IpamConfig>> {
    let inspected = found(client.inspect_network(network, None::<InspectNetworkOptions>).await)?;
    Ok(inspected.and_then(|it| it.ipam?.config).unwrap_or_default())
}

/// This machine's address on the engine's bridge.
async fn gateway(client: &Docker) -> Option<IpAddr> {
    let ranges = ranges(client, "bridge").await.ok()?;
    let mut addresses = ranges.into_iter().filter_map(|range| match range.gateway {
        Some(gateway) => gateway.parse::<Ipv4Addr>().ok(),
        // An engine that has just made its bridge names only the subnet, whose first host it is.
        None => {
            let subnet: Ipv4Addr = range.subnet?.split('/').next()?.parse().ok()?;
            Some(Ipv4Addr::from_bits(subnet.to_bits() | 1))
        }
    });
    addresses.find(|&address| TcpListener::bind((address, 0)).is_ok()).map(IpAddr::from)
}
