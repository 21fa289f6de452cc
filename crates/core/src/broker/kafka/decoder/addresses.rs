//! The responses that tell a client where brokers are, and which versions to speak.

use kafka_protocol::{messages::*, protocol::StrBytes};

use super::{KafkaDecoder, Response};
use crate::sync::lock;

/// Puts the tap's addresses into a list of nodes, and writes the response again if it has any.
macro_rules! reroute {
    ($decoder:expr, $response:expr, $body:ident.$nodes:ident) => {{
        let nodes = $body.$nodes.iter_mut().map(|it| (&mut it.host, &mut it.port));
        match $decoder.replace(nodes)? {
            true => $response.write(&$body),
            false => Ok(()),
        }
    }};
}
pub(super) use reroute;

impl KafkaDecoder {
    pub(super) fn keep_on_tap(&self, key: ApiKey, response: &mut Response) -> Result<(), String> {
        match key {
            ApiKey::ApiVersions => cap_versions(response),
            ApiKey::Metadata => {
                let mut body: MetadataResponse = response.read()?;
                let named = body.topics.iter().filter(|it| !it.topic_id.is_nil());
                let named = named
                    .filter_map(|it| Some((it.topic_id.as_u128(), it.name.as_ref()?.to_string())));
                lock(&self.client).topics.extend(named);
                reroute!(self, response, body.brokers)
            }
            ApiKey::FindCoordinator => {
                let mut body: FindCoordinatorResponse = response.read()?;
                let listed = body.coordinators.iter_mut().map(|it| (&mut it.host, &mut it.port));
                match self.replace(listed.chain([(&mut body.host, &mut body.port)]))? {
                    true => response.write(&body),
                    false => Ok(()),
                }
            }
            ApiKey::DescribeCluster => {
                let mut body: DescribeClusterResponse = response.read()?;
                reroute!(self, response, body.brokers)
            }
            _ => Ok(()),
        }
    }

    /// Says whether there was any address to replace.
    pub(super) fn replace<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a mut StrBytes, &'a mut i32)>,
    ) -> Result<bool, String> {
        let (Some(reroute), mut replaced) = (&self.reroute, false) else { return Ok(false) };
        for (host, port) in nodes {
            // An error comes with no address.
            if let Ok(own @ 1..) = u16::try_from(*port) {
                let (tap_host, tap_port) = reroute(host, own)?;
                (*host, *port, replaced) = (tap_host.into(), tap_port.into(), true);
            }
        }
        Ok(replaced)
    }
}

/// Keeps a client from versions that the tap could not read.
fn cap_versions(response: &mut Response) -> Result<(), String> {
    // A broker that does not know the version that was asked for answers in the first.
    let Some(mut body) =
        response.read::<ApiVersionsResponse>().ok().filter(|it| it.error_code == 0)
    else {
        return Ok(());
    };
    let mut is_capped = false;
    for api in &mut body.api_keys {
        let known = ApiKey::try_from(api.api_key).map_or(i16::MAX, |key| key.valid_versions().max);
        is_capped |= api.max_version > known;
        api.max_version = api.max_version.min(known);
    }
    if is_capped { response.write(&body) } else { Ok(()) }
}
