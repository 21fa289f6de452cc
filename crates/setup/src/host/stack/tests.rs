use serde_json::{Value, json};

use super::{
    ComposeFile,
    copy::{self, Cast},
};
use crate::{broker::Protocol, scenario::spec::Restart};

fn file(services: Value) -> ComposeFile {
    ComposeFile { model: json!({ "name": "shop", "services": services }), folder: "/".into() }
}

fn brokers(services: Value) -> Result<String, String> {
    let found = file(services).brokers("w", Protocol::of("amqp").unwrap().0);
    found.map(|names| names.join(" ")).map_err(|why| why.to_string())
}

#[test]
fn the_broker_is_known_by_its_url_image_name_or_port() {
    let (rabbit, waits) = (json!({ "image": "bitnami/rabbitmq:4" }), json!({ "mq": {} }));
    let cases = [
        (json!({ "w": {}, "mq": rabbit }), "mq"),
        (json!({ "w": {}, "rabbitmq": {} }), "rabbitmq"),
        (json!({ "w": {}, "mq": { "ports": [{ "target": 5672 }] } }), "mq"),
        (
            json!({ "w": { "command": ["-b", "amqp://u:p@bus/"] }, "mq": { "hostname": "bus" } }),
            "mq",
        ),
        (json!({ "w": { "environment": { "URL": "amqps://mq.example" } } }), "mq.example"),
        (json!({ "w": { "environment": { "URL": "amqp://localhost" } } }), ""),
        (
            json!({ "w": {}, "mq": rabbit, "x": { "image": "rabbitmq-exporter", "depends_on": waits } }),
            "mq",
        ),
        (json!({ "w": { "depends_on": waits }, "mq": rabbit, "other": rabbit }), "mq"),
    ];
    for (services, expected) in cases {
        assert_eq!(brokers(services.clone()).as_deref(), Ok(expected), "{services}");
    }
    let two = brokers(json!({ "w": {}, "a": rabbit, "b": rabbit })).unwrap_err();
    assert!(two.contains("any of a, b") && two.contains("broker: a"), "{two}");
}

#[test]
fn only_what_the_worker_needs_is_started() {
    let environment = json!({
        "DB_HOST": "db", "DB_PORT": "6432", "CACHE": "kv:6379", "API": "http://shop-api/v1",
        "POSTGRES_USER": "web", "ALLOWED_HOSTS": "web,localhost", "CORS_ORIGIN": "http://web",
    });
    let file = file(json!({
        "w": { "depends_on": { "mq": {} }, "environment": environment },
        "mq": { "depends_on": { "zookeeper": {} } },
        "api": { "container_name": "shop-api", "depends_on": { "search": {}, "w": {} } },
        "db": {}, "kv": {}, "search": {}, "web": {}, "zookeeper": {},
    }));
    let others =
        |is_fresh| Vec::from_iter(Cast::new(&file, &["w"], &["mq".into()], is_fresh).others);
    assert_eq!(others(true), ["api", "db", "kv", "search"]);
    assert!(others(false).is_empty());
    assert_eq!([file.ports("db", "w"), file.ports("api", "w")], [["6432"], ["80"]]);
}

#[test]
fn the_copy_shares_no_name_port_image_or_data_with_the_users_stack() {
    let mount =
        |source, read_only| json!({ "type": "volume", "source": source, "read_only": read_only });
    let mut file = file(json!({
        "web": { "image": "app:latest", "build": { "context": "/app", "tags": ["app:1"] } },
        "w": { "image": "app", "depends_on": { "db": {} }, "networks": { "company": null } },
        "db": {
            "container_name": "shop-db", "ports": [{ "target": 5432, "published": "5432" }],
            "networks": { "company": null }, "volumes": [mount("data", false), mount("maps", true)],
        },
    }));
    let external = |name| json!({ "name": name, "external": true });
    file.model["networks"] = json!({ "company": external("company") });
    file.model["volumes"] = json!({ "data": external("data"), "maps": external("maps") });
    let model = copy::model(&file, &Cast::new(&file, &["w"], &[], true), "copy");
    let (worker, database) = (&model["services"]["w"], &model["services"]["db"]);
    assert_eq!(
        (&worker["image"], &worker["build"]),
        (&json!("copy:0"), &json!({ "context": "/app" }))
    );
    assert!(worker["networks"]["company"].is_object());
    assert!(database["container_name"].is_null() && database["ports"].is_null());
    assert_eq!(database["networks"], json!({ "ackcheck": { "aliases": ["db", "shop-db"] } }));
    assert_eq!(model["volumes"], json!({ "data": {}, "maps": external("maps") }));
    assert_eq!(file.locate("localhost", 5432), Some(("db", 5432)));
}

#[test]
fn a_folder_of_data_is_replaced_and_one_of_scripts_is_kept() {
    let bind = |source, target| json!({ "type": "bind", "source": source, "target": target });
    let mounts = [bind("/", "/var/lib/db"), bind("/no/such", "/logs"), bind("/", "/init.d")];
    let mut service = json!({ "volumes": mounts });
    copy::forget_data(&mut service, &["/var/lib/db/data".to_owned()]);
    assert_eq!([0, 1, 2].map(|it| &service["volumes"][it]["type"]), ["volume", "volume", "bind"]);
}

#[test]
fn the_restart_policy_is_the_files() {
    let swarm = json!({ "deploy": { "restart_policy": { "condition": "any" } } });
    let file = file(json!({ "a": {}, "b": { "restart": "on-failure:3" }, "c": swarm }));
    let expected = [Restart::Signalled, Restart::OnFailure, Restart::Always];
    assert_eq!(["a", "b", "c"].map(|it| file.restart(it)), expected);
}
