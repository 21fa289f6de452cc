//! `scripts/run.sh`, in a copy of the checkout whose program is already built.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Finished, Sandbox};

#[test]
fn an_edit_of_a_scenario_or_a_configuration_is_used_with_no_build() {
    let sandbox = Sandbox::private();
    let root = sandbox.path();
    let copied = Command::new("cp")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args("-R scripts scenarios broker-config src crates templates compose".split(' '))
        .args(["Cargo.toml", "Cargo.lock"])
        .arg(root)
        .status();
    assert!(copied.unwrap().success());
    let script = |path: &str, text: &str| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{text}\n")).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    };
    script("bin/cargo", "echo building >&2; exit 1");
    script("target/release/ackcheck", "exec \"$BUILT\" \"$@\"");
    let run = |name: &str| {
        let path = format!("{}/bin:{}", root.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(root.join("scripts/run.sh"));
        command.arg(name).current_dir(root).env("PATH", path).env_remove("CARGO_TARGET_DIR");
        command
            .env("BUILT", env!("CARGO_BIN_EXE_ackcheck"))
            .env("ACKCHECK_HOME", root.join("home"));
        Finished::of(&mut command)
    };
    let edit = |path: &str, text: &str| fs::write(root.join(path), text).unwrap();

    edit("scenarios/incidents/new.yaml", "colour: blue\n");
    assert!(run("incidents/new").exits(2).stderr.contains("colour"));
    edit("broker-config/artemis/broker.xml", "<open");
    assert!(run("storm").exits(4).stderr.contains("not XML"));
    std::thread::sleep(std::time::Duration::from_millis(20));
    edit("src/main.rs", "");
    assert!(run("storm").exits(4).stderr.contains("building"));
}
