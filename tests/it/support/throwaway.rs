//! A broker container that is nobody's but one test's, as a user's own would be.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use ackcheck::{
    broker::{Endpoint, shipped},
    host,
};
use testcontainers::{
    ContainerAsync, GenericImage, ImageExt, bollard::models::PortBinding, runners::AsyncRunner,
};

pub fn free_port() -> u16 {
    host::unused_port(&host::Home::from_env().unwrap()).unwrap()
}

/// Removed when dropped.
pub struct Throwaway {
    pub container: ContainerAsync<GenericImage>,
    pub endpoint: Endpoint,
}

/// Starts the selected image with the committed configuration, and waits until it answers.
pub async fn throwaway(name: &str) -> Throwaway {
    throwaway_with(name, &committed_config(name), &[]).await
}

pub fn committed_config(name: &str) -> PathBuf {
    let folder = shipped::find(name).unwrap().folder;
    Path::new(env!("CARGO_MANIFEST_DIR")).join("broker-config").join(folder)
}

/// With another configuration folder, and further ports as pairs of inside and outside.
pub async fn throwaway_with(name: &str, config: &Path, more: &[(u16, u16)]) -> Throwaway {
    let broker = shipped::find(name).unwrap();
    let inside = broker.ports[0].published.unwrap();
    // A port that Docker chose would change when the container is killed and started again.
    let port = free_port();
    let image = host::image(broker);
    let (image, tag) = image.rsplit_once(':').unwrap();
    let ports = [&[(inside, port)], more].concat();
    let expose =
        |image: GenericImage, &(inside, _): &(u16, u16)| image.with_exposed_port(inside.into());
    let container = (ports.iter().fold(GenericImage::new(image, tag), expose))
        .with_entrypoint("sh")
        .with_cmd(["/etc/ackcheck/start.sh"])
        .with_env_var("BROKER_BIND", "0.0.0.0")
        .with_env_var("BROKER_PUBLISHED_PORT", port.to_string())
        .with_host_config_modifier(move |host| {
            let bindings = ports.iter().map(|(inside, outside)| {
                let (host_ip, host_port) = (Some("127.0.0.1".into()), Some(outside.to_string()));
                (format!("{inside}/tcp"), Some(vec![PortBinding { host_ip, host_port }]))
            });
            host.publish_all_ports = Some(false);
            host.port_bindings = Some(bindings.collect());
        });
    let container =
        fs::read_dir(config).unwrap().map(Result::unwrap).fold(container, |it, file| {
            let inside = format!("/etc/ackcheck/{}", file.file_name().display());
            it.with_copy_to(inside, fs::read(file.path()).unwrap())
        });
    let container = container.start().await.unwrap();
    let endpoint = broker.endpoint(&[port], None);
    host::wait_until_ready(&endpoint, Duration::from_secs(180)).await.unwrap();
    Throwaway { container, endpoint }
}
